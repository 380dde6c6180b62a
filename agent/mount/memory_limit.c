#include "agent/mount/memory_limit.h"

#include <string.h>
#include <sys/prctl.h>

#include "agent/mount/table.h"
#include "common/util.h"

/* It includes the limits of ancestors, which a container cannot see. */
#define LIMIT_LABEL "\nhierarchical_memory_limit "

/* No limit is shown as 2^63 less a page. */
#define NO_LIMIT_FROM (UINT64_C(1) << 62)

/* A line is ID:CONTROLLERS:PATH, and names no controllers for cgroup v2. NULL with none. */
static char *memory_cgroup_in(const char *membership)
{
    g_auto(GStrv) lines = g_strsplit(membership, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        if (g_strv_length(fields) < 3)
            continue;
        g_auto(GStrv) controllers = g_strsplit(fields[1], ",", -1);
        if (g_strv_contains((const char *const *)controllers, "memory"))
            return g_strdup(fields[2]);
    }
    return NULL;
}

/* A container's mount shows only the part of the hierarchy below its own cgroup. */
static char *read_statistics(const struct mount_entry *mount, const char *cgroup)
{
    if (strcmp(mount->type, "cgroup") != 0 || !mount_has_super_option(mount, "memory") ||
        !path_is_within(cgroup, mount->root))
        return NULL;
    g_autofree char *path =
        g_build_filename(mount->path, cgroup + strlen(mount->root), "memory.stat", NULL);
    char *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    return text;
}

bool memory_limit_is_v1(const char *membership, const GPtrArray *table)
{
    g_autofree char *cgroup = memory_cgroup_in(membership);
    for (unsigned i = 0; cgroup && i < table->len; i++) {
        g_autofree char *statistics = read_statistics(table->pdata[i], cgroup);
        const char *line = statistics ? strstr(statistics, LIMIT_LABEL) : NULL;
        if (line)
            return g_ascii_strtoull(line + strlen(LIMIT_LABEL), NULL, 10) < NO_LIMIT_FROM;
    }
    return false;
}

/* An I/O flusher, as the volume process asks to be, never waits there. Both calls need the same. */
static bool may_become_io_flusher(void)
{
    return prctl(PR_GET_IO_FLUSHER, 0, 0, 0, 0) >= 0;
}

/*
 * Older kernels send a copy of a mapping's page, so the page itself never waits for the overlay.
 * The overlay is no I/O flusher: it fills the page cache, and has to wait for that to be written.
 */
static bool mapped_pages_wait_for_overlay(void)
{
    return linux_is_at_least("6.16");
}

void memory_limit_add_warnings(const struct options *options, GPtrArray *warnings)
{
    g_autofree char *membership = NULL;
    g_autoptr(GPtrArray) table = mount_table_read();
    if (options->read_only || !g_file_get_contents("/proc/self/cgroup", &membership, NULL, NULL) ||
        !memory_limit_is_v1(membership, table))
        return;
    if (options->source.kind != SOURCE_DIRECTORY && !may_become_io_flusher())
        g_ptr_array_add(warnings,
                        g_strdup("bassd is under a cgroup v1 memory limit, at which writeback can "
                                 "deadlock: start it outside that limit, under cgroup v2, or with "
                                 "CAP_SYS_RESOURCE"));
    if (options->overlay && options->absorb != ABSORB_NEVER && mapped_pages_wait_for_overlay())
        g_ptr_array_add(warnings,
                        g_strdup("bassd is under a cgroup v1 memory limit, at which stores to a "
                                 "mapping of an absorbing file can deadlock: start it outside that "
                                 "limit, under cgroup v2, or with absorb=never"));
}
