/* The volume process: its start and its end. */
#include "fuse/volume_process.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "agent/transport/open.h"
#include "agent/volume/health.h"
#include "common/inherited.h"
#include "common/log.h"
#include "common/state_directory.h"
#include "fuse/connection.h"
#include "fuse/volume_handover.h"

struct volume_start {
    struct volume_config config;
    int link_fd, quiesce_fd;
    int source_fd;        /* of the requests: /dev/fuse, or in a restart the old volume's socket */
    struct parcel *offer; /* NULL unless it is a restart. Its descriptors are the parent's */
};

/* An inherited descriptor could keep a mount, or a caller's pipe, alive behind its back. */
static void isolate(const struct volume_start *start)
{
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    int state_fd = state_directory_pinned_fd();
    int last_kept = MAX(MAX(start->link_fd, start->quiesce_fd), MAX(start->source_fd, state_fd));
    for (int fd = STDERR_FILENO + 1; fd < last_kept; fd++)
        if (fd != start->link_fd && fd != start->quiesce_fd && fd != start->source_fd &&
            fd != state_fd)
            close(fd);
    close_range(last_kept + 1, UINT_MAX, 0);

    sigset_t none;
    sigemptyset(&none);
    signals_ignore_stray();
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGALRM, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);

    prctl(PR_SET_NAME, "bassd-volume");
    /* Reclaim on our behalf must not wait for our own device. Needs CAP_SYS_RESOURCE. */
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
}

/* The queue fills and empties all the time, and faulting in a page costs more than filling it. */
static void tune_heap(void)
{
    mallopt(M_TRIM_THRESHOLD, 128 * MIB);
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    /* Grows it once, by as much as a queue usually takes, so that it can have huge pages. */
    mallopt(M_TOP_PAD, 100 * MIB);
    char *old_end = sbrk(0);
    g_free(g_malloc(2 * MIB - 4 * KIB));
    madvise(old_end, (char *)sbrk(0) - old_end, MADV_HUGEPAGE);
    mallopt(M_TOP_PAD, 1 * MIB);
}

/* The mount works without it. */
static void open_cache_file(struct volume_loop *loop, struct parcel *offer)
{
    struct volume_config *config = &loop->config;
    struct error error;
    if (!*config->options->cache_directory)
        return;
    bool replaces = offer && strcmp(parcel_text(offer, "cache.directory"),
                                    config->options->cache_directory) == 0;
    uint64_t freed_bytes = replaces ? parcel_number(offer, "cache.disk-bytes") : 0;
    if (cache_file_open(config->options, freed_bytes, &loop->cache_file, &error) < 0)
        feature_set(&config->stats->features.cache, FEATURE_FAILED, "%s; only memory is used",
                    error.text);
    else
        config->cache_disk = cache_file_disk(loop->cache_file);
}

/* All that needs no target. */
static int prepare(struct volume_loop *loop, const struct volume_start *start, struct error *error)
{
    int result = volume_loop_init(loop, &start->config, error);
    if (result < 0)
        return result;
    open_cache_file(loop, start->offer);
    tune_heap();
    struct volume_config *config = &loop->config;
    struct volume_files *files = &loop->files;
    files->features = (struct delta_features){.options = config->options, .stats = config->stats};
    files->flush_watch =
        (struct flush_watch){config->options, &config->stats->features.barriers, NULL};
    config->hints = (struct hint_source){delta_features_take_hint, &files->features};
    config->classes = (struct class_source){delta_features_look, &files->features};
    config->cache_seed = random_id();
    random_bytes(&config->key, sizeof config->key);
    return chdir("/") < 0 ? fail_errno(error, "cannot change to /") : 0;
}

/* With the `state` of an old volume, the connection is only begun. */
static int open_volume(struct volume_loop *loop, int fuse_fd, int quiesce_fd, struct parcel *state,
                       struct error *error)
{
    struct volume_config *config = &loop->config;
    loop->session = connection_session(fuse_fd, &volume_files_operations, &loop->files);
    if (!loop->session)
        return fail_errno(error, "cannot start the volume's FUSE session");
    struct transport_config transport = {
        .options = config->options,
        .reservation = &config->stats->features.reservation,
        .command_deadline_us = health_command_deadline_us(config->options->timeout_us),
        .inspecting = config->inspecting,
        .quiesce_fd = quiesce_fd,
    };
    struct mailbox_finding mailbox = {.presence = MAILBOX_NOT_SOUGHT};
    int result = state ? transport_inherit(&transport, state, &config->transport, error)
                       : transport_open(&transport, &config->transport, &mailbox, error);
    if (result < 0)
        return result;
    loop->files.lun = &config->transport->capabilities;
    loop->files.volume = volume_new(config, &mailbox, now_us());
    return 0;
}

/* Returns whether barriers can be told from flushes already. */
static bool describe_features(struct volume_files *files, bool inspecting)
{
    delta_features_describe(&files->features, inspecting);
    return flush_watch_describe(&files->flush_watch, inspecting);
}

static int start_afresh(struct volume_loop *loop, const struct volume_start *start,
                        struct error *error)
{
    /* An attached LUN never has eBPF, so there is nothing to try out for it. */
    bool tries_bpf = start->config.inspecting && !*start->config.options->device_name;
    int result = open_volume(loop, start->source_fd, start->quiesce_fd, NULL, error);
    if (result == 0 && describe_features(&loop->files, tries_bpf))
        volume_expect_barriers(loop->files.volume);
    return result;
}

/* Loading eBPF takes longer than all the rest, so it comes before the old volume pauses. */
static int start_as_successor(struct volume_loop *loop, const struct volume_start *start,
                              struct error *error)
{
    AUTO_CLOSE int old_fd = start->source_fd;
    struct binding binding;
    describe_features(&loop->files, false);
    bool has_barriers = volume_offered_binding(start->offer, &binding) &&
                        volume_files_watch_device(&loop->files, &binding);

    g_autoptr(Parcel) state = NULL;
    int result = volume_await_state(start->link_fd, old_fd, &state, error);
    if (result == 0)
        result = open_volume(loop, parcel_take_fd(state, "fuse"), start->quiesce_fd, state, error);
    if (result < 0)
        return result;
    if (has_barriers)
        volume_expect_barriers(loop->files.volume);
    return volume_take_over(loop, state, start->link_fd, old_fd, error);
}

static int serve(struct volume_loop *loop, int link_fd, struct error *error)
{
    int result;
    while ((result = volume_loop_run(loop, link_fd, error)) > 0)
        if (!volume_hand_over(loop, link_fd))
            close_fd(&link_fd);
    result = result ?: volume_release(loop->files.volume, error);
    if (result < 0 && !loop->files.stop_asked)
        log_error("%s", error->text);
    cache_file_close(loop->cache_file);
    return result;
}

static _Noreturn void run(const struct volume_start *start)
{
    isolate(start);
    static struct volume_loop loop;
    struct error error;
    int result = prepare(&loop, start, &error);
    if (result == 0)
        result = (start->offer ? start_as_successor : start_afresh)(&loop, start, &error);
    if (result == 0)
        result = serve(&loop, start->link_fd, &error);
    if (result < 0)
        start->config.channel->exit_error = error;
    _exit(result < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* Closes `source_fd`: with the volume as its only holder, it ends when that process does. */
static int fork_volume(struct volume_start start, struct volume_child *child, struct error *error)
{
    AUTO_CLOSE int source_fd = start.source_fd;
    int link[2] = {-1, -1}, quiesce[2] = {-1, -1};
    int result = parcel_socket_pair(link, error) ?: parcel_socket_pair(quiesce, error);
    AUTO_CLOSE int our_link = link[0], their_link = start.link_fd = link[1];
    AUTO_CLOSE int our_quiesce = quiesce[0], their_quiesce = start.quiesce_fd = quiesce[1];
    if (result < 0)
        return result;
    struct channel *channel = start.config.channel = channel_new();
    if (!channel)
        return fail_errno(error, "cannot map shared memory");

    pid_t pid = fork();
    if (pid == 0)
        run(&start);
    if (pid < 0) {
        result = fail_errno(error, "cannot start the volume process");
        channel_free(channel);
        return result;
    }
    *child = (struct volume_child){channel, pid, take_fd(&our_link), take_fd(&our_quiesce)};
    return 0;
}

int volume_start(const struct options *options, enum volume_purpose purpose, struct stats *stats,
                 struct volume_client **client, struct error *error)
{
    AUTO_CLOSE int fuse_fd = connection_open(error);
    if (fuse_fd < 0)
        return fuse_fd;
    AUTO_CLOSE int mount_fd = connection_mount(fuse_fd, "bass-volume", S_IFDIR, error);
    if (mount_fd < 0)
        return mount_fd;
    struct volume_start start = {
        .config = {.options = options, .stats = stats, .inspecting = purpose == VOLUME_INSPECT},
        .source_fd = take_fd(&fuse_fd),
    };
    struct volume_child child = {0};
    return fork_volume(start, &child, error) ?: volume_client_new(child, mount_fd, client, error);
}

int volume_inherit(const struct options *options, struct stats *stats, struct parcel *offer,
                   struct volume_client **client, struct error *error)
{
    struct volume_start start = {
        .config = {.options = options, .stats = stats},
        .source_fd = parcel_take_fd(offer, "volume.predecessor"),
        .offer = offer,
    };
    struct volume_child child = {0};
    int result = parcel_check(offer, error) ?: fork_volume(start, &child, error);
    return result ?: volume_client_inherit(child, offer, client, error);
}
