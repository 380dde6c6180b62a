/*
 * A message of a restart: named values and descriptors, which one release writes and another reads.
 * docs/restart.md has the format, and the rules for changing it.
 *
 * A value that is missing reads as zero or empty, and parcel_check() then fails. So a part takes
 * all of its values in a row, and checks once before it trusts them.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

#define PARCEL_FORMAT 1

typedef struct parcel Parcel;

/* `subject` says which step of a restart it is. */
struct parcel *parcel_new(const char *subject);

/* Closes the received descriptors that nobody has taken. Accepts NULL. */
void parcel_free(struct parcel *parcel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Parcel, parcel_free)

void parcel_put_number(struct parcel *parcel, const char *name, uint64_t number);
void parcel_put_text(struct parcel *parcel, const char *name, const char *text);
void parcel_put_texts(struct parcel *parcel, const char *name, const char *const *texts);

/* Rows of a struct with fixed-width fields. A later release may append fields to it. */
void parcel_put_rows(struct parcel *parcel, const char *name, const void *rows, size_t count,
                     size_t row_size);
void parcel_put_table(struct parcel *parcel, const char *name, GArray *rows);

/* It stays the caller's, and must stay open until the parcel is sent. May be negative. */
void parcel_put_fd(struct parcel *parcel, const char *name, int fd);

/* The same for a row, which keeps the place that this returns. */
int32_t parcel_add_fd(struct parcel *parcel, int fd);

/* Bytes of any length for a row, which keeps the place that this returns. */
uint32_t parcel_add_bytes(struct parcel *parcel, const void *bytes, size_t length);
uint32_t parcel_add_text(struct parcel *parcel, const char *text);

bool parcel_has(const struct parcel *parcel, const char *name);
uint64_t parcel_number(struct parcel *parcel, const char *name);

/* Texts last as long as the parcel. The list is for g_free(), and the table for g_array_unref(). */
const char *parcel_text(struct parcel *parcel, const char *name);
const char **parcel_texts(struct parcel *parcel, const char *name);
GArray *parcel_table(struct parcel *parcel, const char *name, size_t row_size);

/* The first rows of a table, into room for `count`. What the table lacks is left as it is. */
void parcel_copy_rows(struct parcel *parcel, const char *name, void *rows, size_t count,
                      size_t row_size);

/* These give the descriptor to the caller, or -1 if a negative one was put. */
int parcel_take_fd(struct parcel *parcel, const char *name);
int parcel_take_fd_at(struct parcel *parcel, int32_t place);

/* Not aligned. */
const void *parcel_bytes_at(struct parcel *parcel, uint32_t place, size_t *length);
const char *parcel_text_at(struct parcel *parcel, uint32_t place);

int parcel_check(const struct parcel *parcel, struct error *error);

/* A connected pair of the sockets that parcels travel on. */
int parcel_socket_pair(int ends[2], struct error *error);

/* Both fail with -ECONNRESET if the other side has gone, and with -ETIMEDOUT at the deadline. */
int parcel_send(int socket_fd, struct parcel *parcel, uint64_t deadline_us, struct error *error);

/* A refusal gives -EREMOTEIO and its text. With no `subject`, any will do; `parcel` may be NULL. */
int parcel_receive(int socket_fd, const char *subject, uint64_t deadline_us, struct parcel **parcel,
                   struct error *error);

bool parcel_is(struct parcel *parcel, const char *subject);

/* Parcels without contents, which never wait. The first returns whether it was sent. */
bool parcel_say(int socket_fd, const char *subject);
void parcel_refuse(int socket_fd, const struct error *error);
