#include "agent/probe/watch.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "common/tracing.h"
#include "common/util.h"

#include "bpf/probe.skel.h"

struct watch {
    struct probe_bpf *programs;
    uint64_t started_us;
};

int watched_mount_find(const char *path, struct watched_mount *mount, struct error *error)
{
    struct statfs file_system;
    if (!realpath(path, mount->path) || statfs(mount->path, &file_system) < 0)
        return fail_errno(error, "cannot probe %s", path);
    if (file_system.f_type != EXT4_SUPER_MAGIC && file_system.f_type != XFS_SUPER_MAGIC)
        return fail(error, -EINVAL, "%s is not on ext4 or XFS%s", path,
                    file_system.f_type == FUSE_SUPER_MAGIC
                        ? "; for a BASS mount, use `bassctl stats`"
                        : ", the file systems that BASS works with");
    mount->type = file_system.f_type == XFS_SUPER_MAGIC ? "xfs" : "ext4";

    struct statx status;
    for (;;) {
        if (statx(AT_FDCWD, mount->path, 0, STATX_INO, &status) < 0)
            return fail_errno(error, "cannot probe %s", mount->path);
        if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT || strcmp(mount->path, "/") == 0)
            break;
        char *slash = strrchr(mount->path, '/');
        slash[slash == mount->path] = '\0';
    }
    mount->device = makedev(status.stx_dev_major, status.stx_dev_minor);
    mount->root_inode = status.stx_ino;
    return 0;
}

static int start_programs(struct probe_bpf *programs, const struct watched_mount *mount,
                          struct error *error)
{
    bool is_xfs = strcmp(mount->type, "xfs") == 0;
    const char *unwanted = is_xfs ? "ext4_" : "xfs_";
    for (int i = 0; i < programs->skeleton->prog_cnt; i++)
        if (g_str_has_prefix(programs->skeleton->progs[i].name, unwanted))
            bpf_program__set_autoload(*programs->skeleton->progs[i].prog, false);
    programs->rodata->watched_device = tracing_device_number(mount->device);
    programs->rodata->mount_root_inode = mount->root_inode;

    int result = tracing_start(programs->skeleton, error);
    if (result < 0)
        return result;
    /* Counts that lack a hook would mislead. */
    for (int i = 0; i < programs->skeleton->prog_cnt; i++) {
        const struct bpf_program *program = *programs->skeleton->progs[i].prog;
        if (!bpf_program__autoload(program) &&
            !g_str_has_prefix(bpf_program__name(program), unwanted))
            return fail(error, -EOPNOTSUPP,
                        "this kernel does not offer %s; for a module, that takes root and "
                        "CONFIG_DEBUG_INFO_BTF_MODULES",
                        bpf_program__section_name(program));
    }
    return 0;
}

int watch_start(const struct watched_mount *mount, struct watch **watch, struct error *error)
{
    int result = tracing_prepare(error);
    if (result < 0)
        return result;
    struct probe_bpf *programs = probe_bpf__open();
    if (!programs)
        return fail_errno(error, "cannot open the eBPF programs");
    result = start_programs(programs, mount, error);
    if (result < 0) {
        probe_bpf__destroy(programs);
        return result;
    }
    *watch = g_new(struct watch, 1);
    **watch = (struct watch){programs, now_us()};
    return 0;
}

void watch_peek(const struct watch *watch, struct probe_totals *totals)
{
    int cpus = libbpf_num_possible_cpus(), only = 0;
    g_autofree struct probe_totals *each = g_new0(struct probe_totals, cpus);
    bpf_map_lookup_elem(bpf_map__fd(watch->programs->maps.totals_map), &only, each);
    *totals = (struct probe_totals){0};
    for (int cpu = 0; cpu < cpus; cpu++)
        counters_add(totals, &each[cpu], sizeof *totals);
}

/* The kernel skips a program that is already running on the same CPU. */
static uint64_t skipped_runs(const struct bpf_object_skeleton *skeleton)
{
    uint64_t skipped = 0;
    for (int i = 0; i < skeleton->prog_cnt; i++) {
        struct bpf_prog_info info = {0};
        uint32_t size = sizeof info;
        int fd = bpf_program__fd(*skeleton->progs[i].prog);
        if (fd >= 0 && bpf_obj_get_info_by_fd(fd, &info, &size) == 0)
            skipped += info.recursion_misses;
    }
    return skipped;
}

static char *path_of(const struct file_record *record)
{
    GString *path = g_string_new(NULL);
    size_t length = MIN(record->names_length, sizeof record->names);
    for (size_t at = 0; at < length;) {
        size_t name_length = strnlen(record->names + at, length - at);
        if (at > 0)
            g_string_prepend_c(path, '/');
        g_string_prepend_len(path, record->names + at, name_length);
        at += name_length + 1;
    }
    if (!record->is_complete)
        g_string_prepend(path, PARTIAL_PATH_PREFIX);
    return g_string_free(path, false);
}

static GPtrArray *read_files(int map)
{
    GPtrArray *files = subjects_new();
    struct file_key key;
    struct file_record record;
    for (void *last = NULL; bpf_map_get_next_key(map, last, &key) == 0; last = &key)
        if (bpf_map_lookup_elem(map, &key, &record) == 0)
            subjects_add(files, path_of(&record), &record.counts);
    subjects_rank(files);
    return files;
}

static GPtrArray *read_programs(int map)
{
    GPtrArray *programs = subjects_new();
    struct program_key key;
    struct write_counts counts;
    for (void *last = NULL; bpf_map_get_next_key(map, last, &key) == 0; last = &key)
        if (bpf_map_lookup_elem(map, &key, &counts) == 0)
            subjects_add(programs, g_strndup(key.name, sizeof key.name), &counts);
    subjects_rank(programs);
    return programs;
}

static void add_pending_page(const struct traced_page *page, struct observation *observation)
{
    struct partial_pages dirty = {.pages = 1, .bytes = PROBE_PAGE_SIZE};
    for (int word = 0; word < BITMAP_WORDS; word++)
        count_sector(&dirty, page->dirty.words[word]);
    struct page_counts *partial = &observation->pending_partial;
    if (dirty.dirty_bytes == PROBE_PAGE_SIZE)
        observation->pending_whole_bytes += (uint64_t)page->weight * PROBE_PAGE_SIZE;
    else if (dirty.dirty_bytes > 0)
        counters_add(page->was_fetched ? &partial->fetched : &partial->other, &dirty, sizeof dirty);
}

void watch_finish(struct watch *watch, struct observation *observation)
{
    struct probe_bpf *programs = watch->programs;
    *observation = (struct observation){.duration_us = now_us() - watch->started_us};
    probe_bpf__detach(programs);

    watch_peek(watch, &observation->totals);
    observation->totals.dropped_events += skipped_runs(programs->skeleton);
    observation->files = read_files(bpf_map__fd(programs->maps.files));
    observation->programs = read_programs(bpf_map__fd(programs->maps.programs));
    const struct traced_pages *traced = &programs->bss->traced;
    for (int set = 0; set < PROBE_PAGE_SETS; set++)
        for (int way = 0; way < TABLE_WAYS; way++)
            if (traced->sets[set].tags[way] != TAG_FREE)
                add_pending_page(&traced->pages[set][way], observation);

    probe_bpf__destroy(programs);
    g_free(watch);
}
