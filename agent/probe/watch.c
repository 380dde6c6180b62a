#include "agent/probe/watch.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

#include "agent/probe/cache_trial.h"
#include "common/tracing.h"
#include "common/util.h"

#include "bpf/probe.skel.h"

struct watch {
    struct probe_bpf *programs;
    const struct watched_mount *mount;
    uint64_t started_us;
    struct ring_buffer *transfers;
    struct cache_trial *trial;
    uint64_t collected_bytes; /* in this call of watch_collect() */
};

// clang-format off
static const __u8 call_kinds[CALL_NUMBERS] = {
#ifdef __x86_64__
    [SYS_open] = CALL_OPEN, [SYS_creat] = CALL_OPEN,
    [SYS_rename] = CALL_MOVE, [SYS_link] = CALL_MOVE, [SYS_rmdir] = CALL_MOVE,
#endif
#if defined __x86_64__ || defined __aarch64__
    [SYS_openat] = CALL_OPEN, [SYS_openat2] = CALL_OPEN,
    [SYS_getdents64] = CALL_LIST,
    [SYS_renameat] = CALL_MOVE, [SYS_renameat2] = CALL_MOVE, [SYS_linkat] = CALL_MOVE,
    [SYS_unlinkat] = CALL_MOVE,
    [SYS_read] = CALL_READ, [SYS_readv] = CALL_READ,
    [SYS_pread64] = CALL_READ_AT, [SYS_preadv] = CALL_READ_AT, [SYS_preadv2] = CALL_READ_AT,
    [SYS_write] = CALL_WRITE, [SYS_writev] = CALL_WRITE,
    [SYS_pwrite64] = CALL_WRITE_AT, [SYS_pwritev] = CALL_WRITE_AT, [SYS_pwritev2] = CALL_WRITE_AT,
    [SYS_fsync] = CALL_SYNC, [SYS_fdatasync] = CALL_SYNC,
    [SYS_fstat] = CALL_STAT, [SYS_newfstatat] = CALL_STAT, [SYS_statx] = CALL_STAT,
#endif
};
// clang-format on

/* By the first word of its name. */
static bool is_wanted(const struct bpf_program *program, const struct watched_mount *mount)
{
    const char *name = bpf_program__name(program);
    if (g_str_has_prefix(name, "ext4_") || g_str_has_prefix(name, "xfs_"))
        return g_str_has_prefix(name, mount->type);
    if (g_str_has_prefix(name, "fuse_") || g_str_has_prefix(name, "overlay_"))
        return mount->overlay_device != 0;
    return true;
}

static int start_programs(struct probe_bpf *programs, const struct watched_mount *mount,
                          struct error *error)
{
    struct bpf_program *program;
    bpf_object__for_each_program(program, programs->obj)
        bpf_program__set_autoload(program, is_wanted(program, mount));
    programs->rodata->watched_device = tracing_device_number(mount->device);
    programs->rodata->overlay_device = tracing_device_number(mount->overlay_device);
    programs->rodata->mount_root_inode = mount->root_inode;
    programs->rodata->direct_flag = O_DIRECT;
    programs->rodata->ringless_flags = O_APPEND | O_DSYNC | O_DIRECT;
    memcpy(programs->rodata->call_kinds, call_kinds, sizeof call_kinds);

    int result = tracing_start(programs->skeleton, error);
    if (result < 0)
        return result;
    /* Counts that lack a hook would mislead. Those of FUSE are only shown, never judged by. */
    bpf_object__for_each_program(program, programs->obj) {
        bool is_needed =
            is_wanted(program, mount) && !g_str_has_prefix(bpf_program__name(program), "fuse_");
        if (is_needed && !bpf_program__autoload(program))
            return fail(error, -EOPNOTSUPP,
                        "this kernel does not offer %s; for a module, that takes root and "
                        "CONFIG_DEBUG_INFO_BTF_MODULES",
                        bpf_program__section_name(program));
    }
    return 0;
}

/* Stops after more than a ringful, or a fast device could keep the caller here for ever. */
static int take_transfer(void *context, void *transfer, size_t size)
{
    struct watch *watch = context;
    cache_trial_add(watch->trial, transfer);
    watch->collected_bytes += size;
    return watch->collected_bytes < PROBE_RING_BYTES ? 0 : -EAGAIN;
}

int watch_start(const struct watched_mount *mount, uint64_t cache_bytes, struct watch **watch,
                struct error *error)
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

    g_autofree struct watch *started = g_new(struct watch, 1);
    *started = (struct watch){programs, mount, .started_us = now_us()};
    started->transfers =
        ring_buffer__new(bpf_map__fd(programs->maps.transfers), take_transfer, started, NULL);
    if (!started->transfers) {
        result = fail_errno(error, "cannot map the eBPF programs' ring buffer");
        probe_bpf__destroy(programs);
        return result;
    }
    started->trial = cache_trial_start(cache_bytes);
    *watch = g_steal_pointer(&started);
    return 0;
}

void watch_collect(struct watch *watch)
{
    watch->collected_bytes = 0;
    ring_buffer__consume(watch->transfers);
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
    if (record->is_directory && path->len)
        g_string_append_c(path, '/');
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

/* NULL if the directory is not listed, or its path is not known. */
static char *whole_path_of(int directories, const struct file_key *key)
{
    struct file_record record;
    bool is_known = bpf_map_lookup_elem(directories, key, &record) == 0 && record.is_complete;
    return is_known ? path_of(&record) : NULL;
}

static GPtrArray *read_moves(int map, int directories)
{
    GPtrArray *moves = moves_new();
    struct move_key key;
    for (void *last = NULL; bpf_map_get_next_key(map, last, &key) == 0; last = &key)
        moves_add(moves, whole_path_of(directories, &key.ends[0]),
                  whole_path_of(directories, &key.ends[1]));
    return moves;
}

static GPtrArray *read_programs(int map)
{
    GPtrArray *programs = subjects_new();
    struct program_key key;
    struct activity counts;
    for (void *last = NULL; bpf_map_get_next_key(map, last, &key) == 0; last = &key)
        if (bpf_map_lookup_elem(map, &key, &counts) == 0)
            subjects_add(programs, g_strndup(key.name, sizeof key.name), &counts);
    subjects_rank(programs);
    return programs;
}

/* Without those of files that are not listed. */
static GPtrArray *read_preload_uses(int map, int files)
{
    GPtrArray *uses = preload_uses_new();
    struct use_key key;
    struct preload_counts counts;
    struct file_record file;
    for (void *last = NULL; bpf_map_get_next_key(map, last, &key) == 0; last = &key)
        if (bpf_map_lookup_elem(map, &key, &counts) == 0 &&
            bpf_map_lookup_elem(files, &key.file, &file) == 0)
            preload_uses_add(uses, g_strndup(key.program.name, sizeof key.program.name),
                             path_of(&file), &counts);
    return uses;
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
    const struct watched_mount *mount = watch->mount;
    *observation = (struct observation){
        .duration_us = now_us() - watch->started_us,
        .kind = mount->kind,
        .subtree = g_strdup(mount->subtree),
        .misses_fuse = mount->overlay_device && !bpf_program__autoload(programs->progs.fuse_sent),
    };
    probe_bpf__detach(programs);
    watch_collect(watch);
    ring_buffer__free(watch->transfers);
    cache_trial_finish(watch->trial, &observation->caches);

    watch_peek(watch, &observation->totals);
    observation->totals.dropped_events += skipped_runs(programs->skeleton);
    observation->files = read_files(bpf_map__fd(programs->maps.files));
    observation->directories = read_files(bpf_map__fd(programs->maps.directories));
    observation->moves =
        read_moves(bpf_map__fd(programs->maps.moves), bpf_map__fd(programs->maps.directories));
    observation->programs = read_programs(bpf_map__fd(programs->maps.programs));
    observation->preload_uses = read_preload_uses(bpf_map__fd(programs->maps.preload_uses),
                                                  bpf_map__fd(programs->maps.files));
    const struct traced_pages *traced = &programs->bss->traced;
    for (int set = 0; set < PROBE_PAGE_SETS; set++)
        for (int way = 0; way < TABLE_WAYS; way++)
            if (traced->sets[set].tags[way] != TAG_FREE)
                add_pending_page(&traced->pages[set][way], observation);

    probe_bpf__destroy(programs);
    g_free(watch);
}
