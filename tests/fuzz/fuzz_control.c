/* Both directions of the control socket. */
#include <sys/socket.h>
#include <unistd.h>

#include "agent/control/protocol.h"
#include "common/util.h"
#include "tests/fuzz/fuzz.h"

static void try_as_request(const char *text, size_t size)
{
    enum request request, again;
    uint64_t limit_us, limit_again_us;
    g_autofree struct request_extents *extents = NULL, *extents_again = NULL;
    struct error error;
    bool has_ended = request_has_ended(text, size);
    if (!succeeded(request_parse(text, size, &request, &limit_us, &extents, unset(&error)), &error))
        return;
    g_assert(has_ended && !request_has_ended(text, size - 1));
    if (request == REQUEST_RESTART)
        return; /* request_parse() has found that it is what its texts are formatted as */
    g_autofree char *line =
        extents ? request_format_extents(request, extents) : request_format(request, limit_us);
    g_assert(request_parse(line, strlen(line), &again, &limit_again_us, &extents_again, &error) ==
             0);
    g_assert(again == request && limit_again_us == limit_us);
    g_assert(!extents || memcmp(extents, extents_again, sizeof *extents) == 0);
}

static void try_as_reply(const char *text, size_t size)
{
    int ends[2];
    g_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    AUTO_CLOSE int receiver = ends[0];
    send(ends[1], text, size, MSG_DONTWAIT);
    close(ends[1]);

    g_autoptr(json_object) result = NULL;
    struct error error;
    if (succeeded(reply_receive(receiver, UINT64_MAX, &result, unset(&error)), &error)) {
        g_assert(json_get_text(result, "state"));
        json_get_number(result, "held_bytes");
        json_count(result);
    }
}

/* Any file name must become one line of valid JSON. */
static void try_as_name(const char *text, size_t size)
{
    g_autofree char *name = g_strndup(text, size);
    g_autoptr(json_object) string = json_text(name);
    const char *line = json_line(string);
    g_autoptr(json_object) parsed = json_tokener_parse(line);
    g_assert(json_object_equal(string, parsed));
    g_assert(g_utf8_validate(line, -1, NULL) && !strchr(line, '\n'));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_as_request((const char *)data, size);
    try_as_reply((const char *)data, size);
    try_as_name((const char *)data, size);
    return 0;
}
