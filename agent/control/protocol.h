/*
 * What bassctl and bassd say to each other. A request is one line of words. A reply is one line of
 * JSON: an object with either "result" or "error". A newer bassctl meets older daemons, since
 * installing it restarts none: add to this, and change nothing.
 */
#pragma once

#include <glib.h>
#include <json.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/util.h"

/* Holds the most extents, at 42 characters each. */
#define REQUEST_SIZE 3072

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
    REQUEST_CACHE,   /* the lower root as a descriptor, and "keep_limit_bytes" */
    REQUEST_KEEP,    /* with extents; "full" says that not all of them fitted */
    REQUEST_DROP,    /* with extents */
    REQUEST_RESTART, /* with a struct restart_request; "pause_us" is how long programs waited */
};

/* These two bound the time for which one request has bassd's main thread. */
#define REQUEST_EXTENTS_MOST 64
#define REQUEST_KEEP_BYTES_MOST (16 * MIB)

/* Within the loop device, as FIEMAP gives it. */
struct device_extent {
    uint64_t offset, length;
};

struct request_extents {
    size_t count;
    struct device_extent items[REQUEST_EXTENTS_MOST];
};

/* Any of them may be empty. */
typedef struct restart_request {
    char *directory;   /* where relative paths in the list start */
    char *config_path; /* to take the options from, in place of the running ones */
    char *list;        /* of options, applied last */
} RestartRequest;

void restart_request_clear(struct restart_request *request);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RestartRequest, restart_request_clear)

#define REQUEST_NO_LIMIT UINT64_MAX

/* How every release ends its refusal of a line. */
#define REQUEST_UNKNOWN "does not know this request"

const char *request_name(enum request request);

/*
 * The line, with its newline; the caller frees it. Only a freeze may have a time limit, which
 * follows its name in microseconds. An older bassd refuses that line, and so cannot overlook it.
 */
char *request_format(enum request request, uint64_t limit_us);

/* The same for a keep or a drop: the offset and the length of each extent follow its name. */
char *request_format_extents(enum request request, const struct request_extents *extents);

/* The same for a restart, with each text escaped as in a URL; and back, for any line. */
char *request_format_restart(const struct restart_request *request);
struct restart_request request_parse_restart(const char *line);

/* Whether the bytes so far are a line, or more than their request can have. */
bool request_has_ended(const char *data, size_t size);

/* `*extents` is for g_free(), and NULL unless the request has some. */
int request_parse(const char *data, size_t size, enum request *request, uint64_t *limit_us,
                  struct request_extents **extents, struct error *error);

/* Both return whether the whole reply was sent. reply_send() takes `result`, which may be NULL. */
bool reply_send(int fd, json_object *result);
bool reply_send_error(int fd, const struct error *error);

/* Passes a copy of the descriptor ahead of the reply. */
int reply_send_descriptor(int fd, int passed_fd);

/*
 * Returns -EREMOTEIO for a reply that is an error, -ETIMEDOUT at the deadline and -ECONNRESET if
 * the other side has gone. `result` may be NULL.
 */
int reply_receive(int fd, uint64_t deadline_us, json_object **result, struct error *error);

/* The same, for a reply that must come with a descriptor. The caller closes that. */
int reply_receive_descriptor(int fd, uint64_t deadline_us, json_object **result, int *passed_fd,
                             struct error *error);

/* A string from raw bytes: valid UTF-8 stays as it is, and anything else is made printable. */
json_object *json_text(const char *raw);
const char *json_line(json_object *object);

/* Members that are missing, or of another type, read as "", 0 and an empty array. */
const char *json_get_text(json_object *object, const char *key);
uint64_t json_get_number(json_object *object, const char *key);
size_t json_count(json_object *array);
const char *json_text_at(json_object *array, size_t index);
