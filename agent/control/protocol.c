#include "agent/control/protocol.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#include "common/text.h"
#include "common/util.h"

static const char *const names[] = {
    [REQUEST_STATUS] = "status",
    [REQUEST_STATS] = "stats",
    [REQUEST_STATS_WITH_FILES] = "stats files",
    [REQUEST_FLUSH] = "flush",
    [REQUEST_FREEZE] = "freeze",
    [REQUEST_THAW] = "thaw",
    [REQUEST_GROW] = "grow",
    [REQUEST_STOP] = "stop",
    [REQUEST_STOP_BY_FORCE] = "stop force",
    [REQUEST_REMOUNT] = "remount",
};

const char *request_name(enum request request)
{
    return names[request];
}

char *request_format(enum request request, uint64_t limit_us)
{
    assert(request == REQUEST_FREEZE || limit_us == REQUEST_NO_LIMIT);
    if (limit_us == REQUEST_NO_LIMIT)
        return g_strdup_printf("%s\n", names[request]);
    return g_strdup_printf("%s %" PRIu64 "\n", names[request], limit_us);
}

int request_parse(const char *data, size_t size, enum request *request, uint64_t *limit_us,
                  struct error *error)
{
    g_autofree char *line = g_strndup(data, size);
    const char *digits = line ? strpbrk(line, "0123456789") : NULL;
    uint64_t number = digits ? g_ascii_strtoull(digits, NULL, 10) : REQUEST_NO_LIMIT;
    /* A line is valid only if it is exactly what we would have written. */
    for (enum request each = 0; each < G_N_ELEMENTS(names); each++) {
        uint64_t limit = each == REQUEST_FREEZE ? number : REQUEST_NO_LIMIT;
        g_autofree char *expected = request_format(each, limit);
        if (size == strlen(expected) && memcmp(data, expected, size) == 0) {
            *request = each;
            *limit_us = limit;
            return 0;
        }
    }
    return fail(error, -EINVAL, "bassd " BASS_VERSION " does not know this request");
}

static bool send_member(int fd, const char *key, json_object *value)
{
    g_autoptr(json_object) reply = json_object_new_object();
    json_object_object_add(reply, key, value);
    g_autofree char *line = g_strconcat(json_line(reply), "\n", NULL);
    for (size_t done = 0, length = strlen(line); done < length;) {
        ssize_t count = send(fd, line + done, length - done, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(count, 0);
    }
    return true;
}

bool reply_send(int fd, json_object *result)
{
    return send_member(fd, "result", result);
}

bool reply_send_error(int fd, const struct error *error)
{
    return send_member(fd, "error", json_text(error->text));
}

int reply_receive(int fd, uint64_t deadline_us, json_object **result, struct error *error)
{
    g_autoptr(GString) line = g_string_new(NULL);
    while (!line->len || line->str[line->len - 1] != '\n') {
        if (poll_until(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, deadline_us) <= 0) {
            if (now_us() >= deadline_us)
                return fail(error, -ETIMEDOUT, "bassd does not answer");
            continue;
        }
        char chunk[16 * KIB];
        ssize_t count = recv(fd, chunk, sizeof chunk, 0);
        if (count <= 0)
            return fail(error, -ECONNRESET, "bassd ended without an answer: see its log");
        g_string_append_len(line, chunk, count);
    }

    g_autoptr(json_object) reply = json_tokener_parse(line->str);
    json_object *member;
    if (*json_get_text(reply, "error"))
        return fail(error, -EREMOTEIO, "%s", json_get_text(reply, "error"));
    if (!json_object_object_get_ex(reply, "result", &member))
        return fail(error, -EBADMSG, "bassd's answer makes no sense");
    if (result)
        *result = json_object_get(member);
    return 0;
}

json_object *json_text(const char *raw)
{
    if (g_utf8_validate(raw, -1, NULL))
        return json_object_new_string(raw);
    size_t size = 4 * strlen(raw) + 1;
    g_autofree char *printable = g_malloc(size);
    text_make_printable(printable, size, raw);
    return json_object_new_string(printable);
}

const char *json_line(json_object *object)
{
    return json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE);
}

const char *json_get_text(json_object *object, const char *key)
{
    json_object *member = json_object_object_get(object, key);
    return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : "";
}

uint64_t json_get_number(json_object *object, const char *key)
{
    return json_object_get_uint64(json_object_object_get(object, key));
}

size_t json_count(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

const char *json_text_at(json_object *array, size_t index)
{
    return json_object_get_string(json_object_array_get_idx(array, index)) ?: "";
}
