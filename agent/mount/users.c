#include "agent/mount/users.h"

#include <fcntl.h>
#include <glib.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* A line of maps is ADDRESSES PERMISSIONS OFFSET MAJOR:MINOR INODE PATH. */
#define MAPS_DEVICE_FIELD 3

struct devices {
    dev_t first, second;
};

static bool is_wanted(struct devices devices, dev_t device)
{
    return device && (device == devices.first || device == devices.second);
}

static bool leads_to(struct devices devices, const char *directory, const char *name)
{
    g_autofree char *link = g_build_filename(directory, name, NULL);
    struct statx status;
    return statx(AT_FDCWD, link, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status) == 0 &&
           is_wanted(devices, makedev(status.stx_dev_major, status.stx_dev_minor));
}

static bool has_open_file(struct devices devices, const char *process)
{
    g_autofree char *path = g_build_filename(process, "fd", NULL);
    g_autoptr(GDir) descriptors = g_dir_open(path, 0, NULL);
    for (const char *name; descriptors && (name = g_dir_read_name(descriptors));)
        if (leads_to(devices, path, name))
            return true;
    return false;
}

static dev_t mapped_device(const char *line)
{
    g_auto(GStrv) fields = g_strsplit(line, " ", MAPS_DEVICE_FIELD + 2);
    if (g_strv_length(fields) <= MAPS_DEVICE_FIELD)
        return 0;
    char *colon;
    unsigned major = (unsigned)g_ascii_strtoull(fields[MAPS_DEVICE_FIELD], &colon, 16);
    return *colon == ':' ? makedev(major, (unsigned)g_ascii_strtoull(colon + 1, NULL, 16)) : 0;
}

static bool has_mapping(struct devices devices, const char *process)
{
    g_autofree char *path = g_build_filename(process, "maps", NULL), *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (is_wanted(devices, mapped_device(line)))
            return true;
    return false;
}

pid_t users_find(dev_t first, dev_t second)
{
    struct devices devices = {first, second};
    g_autofree char *self = g_file_read_link("/proc/self", NULL);
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    for (const char *name; processes && (name = g_dir_read_name(processes));) {
        if (!g_ascii_isdigit(*name) || g_strcmp0(name, self) == 0)
            continue;
        g_autofree char *process = g_build_filename("/proc", name, NULL);
        if (leads_to(devices, process, "cwd") || leads_to(devices, process, "root") ||
            has_open_file(devices, process) || has_mapping(devices, process))
            return (pid_t)g_ascii_strtoull(name, NULL, 10);
    }
    return 0;
}
