/*
 * What bassctl and bassd say to each other. A request is one line of words. A reply is one line of
 * JSON: an object with either "result" or "error". A newer bassctl meets older daemons, since an
 * upgrade restarts no mount: add to this, and change nothing.
 */
#pragma once

#include <glib.h>
#include <json.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

#define REQUEST_SIZE 64

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

enum request {
    REQUEST_STATUS,
    REQUEST_STATS,
    REQUEST_STATS_WITH_FILES,
    REQUEST_FLUSH,
    REQUEST_FREEZE,
    REQUEST_THAW,
    REQUEST_GROW,
    REQUEST_STOP,
    REQUEST_STOP_BY_FORCE,
    REQUEST_REMOUNT, /* the flags of the visible mount have changed */
};

#define REQUEST_NO_LIMIT UINT64_MAX

const char *request_name(enum request request);

/*
 * The line, with its newline; the caller frees it. Only a freeze may have a time limit, which
 * follows its name in microseconds. An older bassd refuses that line, and so cannot overlook it.
 */
char *request_format(enum request request, uint64_t limit_us);
int request_parse(const char *data, size_t size, enum request *request, uint64_t *limit_us,
                  struct error *error);

/* Both return whether the whole reply was sent. reply_send() takes `result`, which may be NULL. */
bool reply_send(int fd, json_object *result);
bool reply_send_error(int fd, const struct error *error);

/*
 * Returns -EREMOTEIO for a reply that is an error, -ETIMEDOUT at the deadline and -ECONNRESET if
 * the other side has gone. `result` may be NULL.
 */
int reply_receive(int fd, uint64_t deadline_us, json_object **result, struct error *error);

/* A string from raw bytes: valid UTF-8 stays as it is, and anything else is made printable. */
json_object *json_text(const char *raw);
const char *json_line(json_object *object);

/* Members that are missing, or of another type, read as "", 0 and an empty array. */
const char *json_get_text(json_object *object, const char *key);
uint64_t json_get_number(json_object *object, const char *key);
size_t json_count(json_object *array);
const char *json_text_at(json_object *array, size_t index);
