#include "agent/control/protocol.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#include "common/text.h"

/* Of a request without extents or texts. */
#define SHORT_REQUEST_SIZE 64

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
    [REQUEST_CACHE] = "cache",
    [REQUEST_KEEP] = "keep",
    [REQUEST_DROP] = "drop",
    [REQUEST_RESTART] = "restart",
};

static bool takes_extents(enum request request)
{
    return request == REQUEST_KEEP || request == REQUEST_DROP;
}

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

char *request_format_extents(enum request request, const struct request_extents *extents)
{
    assert(takes_extents(request));
    GString *line = g_string_new(names[request]);
    for (size_t i = 0; i < extents->count; i++)
        g_string_append_printf(line, " %" PRIu64 " %" PRIu64, extents->items[i].offset,
                               extents->items[i].length);
    return g_string_free(g_string_append_c(line, '\n'), FALSE);
}

char *request_format_restart(const struct restart_request *request)
{
    GString *line = g_string_new(names[REQUEST_RESTART]);
    const char *texts[] = {request->directory, request->config_path, request->list};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_string_append_uri_escaped(g_string_append_c(line, ' '), texts[i], "/,=:", false);
    return g_string_free(g_string_append_c(line, '\n'), FALSE);
}

struct restart_request request_parse_restart(const char *line)
{
    g_auto(GStrv) words = g_strsplit_set(line, " \n", -1);
    char *texts[3];
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        char *text =
            i + 1 < g_strv_length(words) ? g_uri_unescape_string(words[i + 1], NULL) : NULL;
        texts[i] = text ?: g_strdup("");
    }
    return (struct restart_request){texts[0], texts[1], texts[2]};
}

void restart_request_clear(struct restart_request *request)
{
    g_free(request->directory);
    g_free(request->config_path);
    g_free(request->list);
}

bool request_has_ended(const char *data, size_t size)
{
    if (size >= REQUEST_SIZE || memchr(data, '\n', size))
        return true;
    if (size < SHORT_REQUEST_SIZE)
        return false;
    for (enum request each = 0; each < G_N_ELEMENTS(names); each++)
        if ((takes_extents(each) || each == REQUEST_RESTART) &&
            memcmp(data, names[each], strlen(names[each])) == 0)
            return false;
    return true;
}

/* Stops at the first extent that is empty, wraps around, or is more than the request may have. */
static void read_extents(const char *line, enum request request, struct request_extents *extents)
{
    char *rest = line ? strchr(line, ' ') : NULL;
    uint64_t bytes_left = REQUEST_KEEP_BYTES_MOST;
    while (rest && *rest == ' ' && extents->count < REQUEST_EXTENTS_MOST) {
        uint64_t offset = g_ascii_strtoull(rest, &rest, 10);
        uint64_t length = g_ascii_strtoull(rest, &rest, 10);
        if (length == 0 || length > UINT64_MAX - offset ||
            (request == REQUEST_KEEP && length > bytes_left))
            return;
        bytes_left -= MIN(length, bytes_left);
        extents->items[extents->count++] = (struct device_extent){offset, length};
    }
}

int request_parse(const char *data, size_t size, enum request *request, uint64_t *limit_us,
                  struct request_extents **extents, struct error *error)
{
    g_autofree char *line = g_strndup(data, size);
    const char *digits = line ? strpbrk(line, "0123456789") : NULL;
    uint64_t number = digits ? g_ascii_strtoull(digits, NULL, 10) : REQUEST_NO_LIMIT;
    g_auto(RestartRequest) restart = request_parse_restart(line ?: "");
    /* A line is valid only if it is exactly what we would have written. */
    for (enum request each = 0; each < G_N_ELEMENTS(names); each++) {
        uint64_t limit = each == REQUEST_FREEZE ? number : REQUEST_NO_LIMIT;
        g_autofree struct request_extents *found =
            takes_extents(each) ? g_new0(struct request_extents, 1) : NULL;
        if (found)
            read_extents(line, each, found);
        g_autofree char *expected = found                     ? request_format_extents(each, found)
                                    : each == REQUEST_RESTART ? request_format_restart(&restart)
                                                              : request_format(each, limit);
        if (size == strlen(expected) && memcmp(data, expected, size) == 0) {
            *request = each;
            *limit_us = limit;
            *extents = g_steal_pointer(&found);
            return 0;
        }
    }
    return fail(error, -EINVAL, "bassd " BASS_VERSION " " REQUEST_UNKNOWN);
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

union descriptor_message {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

int reply_send_descriptor(int fd, int passed_fd)
{
    union descriptor_message control = {.space = {0}};
    control.header.cmsg_len = CMSG_LEN(sizeof passed_fd);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &passed_fd, sizeof passed_fd);
    /* It needs a byte to travel with, and JSON may begin with a blank. */
    struct msghdr message = {
        .msg_iov = &(struct iovec){" ", 1},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };
    return sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* As recv(). With no `passed_fd`, the kernel closes any descriptor that comes along. */
static ssize_t receive_chunk(int fd, void *buffer, size_t size, int *passed_fd)
{
    union descriptor_message control;
    bool wanted = passed_fd && *passed_fd < 0;
    struct msghdr message = {
        .msg_iov = &(struct iovec){buffer, size},
        .msg_iovlen = 1,
        .msg_control = wanted ? &control : NULL,
        .msg_controllen = wanted ? CMSG_LEN(sizeof *passed_fd) : 0,
    };
    ssize_t count = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = wanted && count > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        memcpy(passed_fd, CMSG_DATA(header), sizeof *passed_fd);
    return count;
}

static int receive(int fd, uint64_t deadline_us, json_object **result, int *passed_fd,
                   struct error *error)
{
    g_autoptr(GString) line = g_string_new(NULL);
    while (!line->len || line->str[line->len - 1] != '\n') {
        if (poll_until(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, deadline_us) <= 0) {
            if (now_us() >= deadline_us)
                return fail(error, -ETIMEDOUT, "bassd does not answer");
            continue;
        }
        char chunk[16 * KIB];
        ssize_t count = receive_chunk(fd, chunk, sizeof chunk, passed_fd);
        if (count <= 0)
            return fail(error, -ECONNRESET, "bassd ended without an answer: see its log");
        g_string_append_len(line, chunk, count);
    }

    g_autoptr(json_object) reply = json_tokener_parse(line->str);
    json_object *member;
    if (*json_get_text(reply, "error"))
        return fail(error, -EREMOTEIO, "%s", json_get_text(reply, "error"));
    if (!json_object_object_get_ex(reply, "result", &member) || (passed_fd && *passed_fd < 0))
        return fail(error, -EBADMSG, "bassd's answer makes no sense");
    if (result)
        *result = json_object_get(member);
    return 0;
}

int reply_receive(int fd, uint64_t deadline_us, json_object **result, struct error *error)
{
    return receive(fd, deadline_us, result, NULL, error);
}

int reply_receive_descriptor(int fd, uint64_t deadline_us, json_object **result, int *passed_fd,
                             struct error *error)
{
    AUTO_CLOSE int received_fd = -1;
    int code = receive(fd, deadline_us, result, &received_fd, error);
    if (code == 0)
        *passed_fd = take_fd(&received_fd);
    return code;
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
