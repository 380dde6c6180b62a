#include "cli/installed.h"

#include <glib.h>
#include <unistd.h>

char *installed_directory(void)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    return g_path_get_dirname(self ?: "/usr/sbin/bassctl");
}

char *installed_find(const char *name, const char *const *places, int mode)
{
    g_autofree char *here = installed_directory();
    for (const char *const *place = places; *place; place++) {
        g_autofree char *directory = g_canonicalize_filename(*place, here);
        g_autofree char *path = g_build_filename(directory, name, NULL);
        if (access(path, mode) == 0)
            return g_steal_pointer(&path);
    }
    return NULL;
}
