#include "common/state_directory.h"

#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/wire.h"

static int pinned_fd = -1;
static char pinned_path[32];

const char *state_directory(void)
{
    return secure_getenv("BASS_STATE_DIR") ?: "/var/lib/bass";
}

int state_directory_open(void)
{
    g_mkdir_with_parents(state_directory(), 0700);
    return open(state_directory(), O_PATH | O_DIRECTORY | O_CLOEXEC);
}

void state_directory_pin(int fd)
{
    pinned_fd = fd;
    snprintf(pinned_path, sizeof pinned_path, "/proc/self/fd/%d", fd);
}

int state_directory_pinned_fd(void)
{
    return pinned_fd;
}

const char *state_directory_path(void)
{
    return pinned_fd >= 0 ? pinned_path : state_directory();
}

char *state_file_path(const char *name, const char *suffix)
{
    return g_strdup_printf("%s/%016" PRIx64 "%s", state_directory_path(),
                           wire_hash(name, strlen(name)), suffix);
}
