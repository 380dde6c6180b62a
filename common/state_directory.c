#include "common/state_directory.h"

#include <glib.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/wire.h"

const char *state_directory(void)
{
    return secure_getenv("BASS_STATE_DIR") ?: "/var/lib/bass";
}

char *state_file_path(const char *name, const char *suffix)
{
    return g_strdup_printf("%s/%016" PRIx64 "%s", state_directory(), wire_hash(name, strlen(name)),
                           suffix);
}
