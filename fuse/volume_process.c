/* The volume process: its start, its event loop and its end. */
#include "fuse/volume_process.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "agent/transport/iscsi/iscsi.h"
#include "agent/volume/cache_file.h"
#include "agent/volume/health.h"
#include "common/inherited.h"
#include "common/log.h"
#include "fuse/connection.h"
#include "fuse/volume_files.h"

/* A client that dies unmounts the file system as it goes, and that is worth serving, briefly. */
#define ORPHAN_GRACE_US (2 * US_PER_SECOND)
#define LAST_FLUSH_US (3 * US_PER_SECOND)
#define LAST_RESORT_SECONDS 9

/* Enough to fill a batch or a command from a burst; few enough not to keep the socket waiting. */
#define REQUESTS_PER_TURN 16

struct volume_process {
    struct volume_files files;
    struct volume_config config;
    struct cache_file *cache_file; /* or NULL */
    struct fuse_session *session;
    struct fuse_buf buffer;
    int orphaned_fd;
    bool watching, ending;
    uint64_t end_us; /* when to start ending, and then when to give up */
};

static void announce_end(const struct volume_process *process)
{
    const struct transport *transport = process->config.transport;
    transport->operations->announce_end(transport);
}

static void *watch_client(void *context)
{
    struct volume_process *process = context;
    pthread_mutex_lock(&process->config.channel->client_alive);
    announce_end(process);
    alarm(LAST_RESORT_SECONDS);
    eventfd_write(process->orphaned_fd, 1);
    return NULL;
}

static int start_watching(struct volume_process *process, struct error *error)
{
    pthread_t thread;
    process->watching = true;
    errno = pthread_create(&thread, NULL, watch_client, process);
    return errno ? fail_errno(error, "cannot start a thread") : -pthread_detach(thread);
}

static void serve_requests(struct volume_process *process)
{
    for (int i = 0; i < REQUESTS_PER_TURN && volume_takes_requests(process->files.volume); i++) {
        int served = connection_serve_one(process->session, &process->buffer);
        if (served < 0)
            fuse_session_exit(process->session);
        if (served <= 0)
            return;
    }
}

static void wait_and_work(struct volume_process *process)
{
    struct volume *volume = process->files.volume;
    uint64_t now = now_us(), deadline_us = MIN(process->end_us, now + US_PER_SECOND);
    stats_set(&process->config.stats->volume_alive_us, now);

    struct pollfd watched[TRANSPORT_POLL_FDS + 3];
    struct pollfd *requests = &watched[TRANSPORT_POLL_FDS], *orphaned = requests + 1;
    struct pollfd *cache = requests + 2;
    volume_prepare_wait(volume, watched, now, &deadline_us);
    bool listens = volume_takes_requests(volume) && !fuse_session_exited(process->session);
    *requests = (struct pollfd){listens ? fuse_session_fd(process->session) : -1, POLLIN, 0};
    *orphaned =
        (struct pollfd){process->end_us == UINT64_MAX ? process->orphaned_fd : -1, POLLIN, 0};
    *cache = (struct pollfd){cache_file_poll_fd(process->cache_file), POLLIN, 0};
    poll_until(watched, G_N_ELEMENTS(watched), volume_has_ended(volume) ? 0 : deadline_us);

    volume_service(volume, watched, now_us());
    if (cache->revents)
        cache_file_collect(process->cache_file);
    if (requests->revents)
        serve_requests(process);
    if (orphaned->revents)
        process->end_us = now_us() + ORPHAN_GRACE_US;
}

static int serve(struct volume_process *process, struct error *error)
{
    struct volume *volume = process->files.volume;
    while (!volume_has_ended(volume)) {
        wait_and_work(process);
        if (process->files.client_arrived && !process->watching &&
            start_watching(process, error) < 0)
            return -EAGAIN;

        bool due = now_us() >= process->end_us;
        if (process->ending && due)
            break;
        if (!process->ending &&
            (due || process->files.stop_asked || fuse_session_exited(process->session))) {
            process->ending = true;
            process->end_us = now_us() + LAST_FLUSH_US;
            announce_end(process);
            volume_end(volume);
        }
    }
    return volume_release(volume, error);
}

/* An inherited descriptor could keep a mount, or a caller's pipe, alive behind its back. */
static void isolate(int fuse_fd)
{
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    close_range(STDERR_FILENO + 1, fuse_fd - 1, 0);
    close_range(fuse_fd + 1, UINT_MAX, 0);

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
static void open_cache_file(struct volume_process *process)
{
    struct volume_config *config = &process->config;
    struct error error;
    if (!*config->options->cache_directory)
        return;
    if (cache_file_open(config->options, &process->cache_file, &error) < 0)
        feature_set(&config->stats->features.cache, FEATURE_FAILED, "%s; only memory is used",
                    error.text);
    else
        config->cache_disk = cache_file_disk(process->cache_file);
}

static int open_volume(struct volume_process *process, struct error *error)
{
    struct volume_config *config = &process->config;
    struct volume_files *files = &process->files;
    struct iscsi_config iscsi = {
        .options = config->options,
        .reservation = &config->stats->features.reservation,
        .command_deadline_us = health_command_deadline_us(config->options->timeout_us),
        .inspecting = config->inspecting,
    };
    struct mailbox_finding mailbox;
    int result = iscsi_transport_open(&iscsi, &config->transport, &mailbox, error);
    if (result < 0)
        return result;

    files->lun = &config->transport->capabilities;
    files->features = (struct delta_features){.options = config->options, .stats = config->stats};
    config->hints = (struct hint_source){delta_features_take_hint, &files->features};
    config->classes = (struct class_source){delta_features_look, &files->features};
    config->cache_seed = random_id();
    random_bytes(&config->key, sizeof config->key);
    files->volume = volume_new(config, &mailbox, now_us());
    /* An attached LUN never has eBPF, so there is nothing to try out for it. */
    bool tries_bpf = config->inspecting && !*config->options->device_name;
    delta_features_describe(&files->features, tries_bpf);

    files->flush_watch =
        (struct flush_watch){config->options, &config->stats->features.barriers, NULL};
    if (flush_watch_describe(&files->flush_watch, tries_bpf))
        volume_expect_barriers(files->volume);
    return 0;
}

static int run(const struct volume_config *config, int fuse_fd, struct error *error)
{
    isolate(fuse_fd);
    /* Static, because the watching thread may outlive this call. */
    static struct volume_process process;
    process = (struct volume_process){
        .config = *config,
        .orphaned_fd = eventfd(0, EFD_CLOEXEC),
        .end_us = UINT64_MAX,
    };
    process.session = connection_session(fuse_fd, &volume_files_operations, &process.files);
    if (process.orphaned_fd < 0 || !process.session)
        return fail_errno(error, "cannot start the volume's FUSE session");
    open_cache_file(&process);
    tune_heap();
    int result = open_volume(&process, error);
    if (result < 0)
        return result;
    if (chdir("/") < 0)
        return fail_errno(error, "cannot change to /");

    result = serve(&process, error);
    if (result < 0 && !process.files.stop_asked)
        log_error("%s", error->text);
    cache_file_close(process.cache_file);
    return result;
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
    struct channel *channel = channel_new();
    if (!channel)
        return fail_errno(error, "cannot map shared memory");

    pid_t pid = fork();
    if (pid == 0) {
        struct volume_config config = {options, stats, channel,
                                       .inspecting = purpose == VOLUME_INSPECT};
        struct error problem;
        int result = run(&config, fuse_fd, &problem);
        if (result < 0)
            channel->exit_error = problem;
        _exit(result < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    if (pid < 0) {
        int result = fail_errno(error, "cannot start the volume process");
        channel_free(channel);
        return result;
    }
    /* With the volume as its only holder, the connection ends when that process does. */
    close_fd(&fuse_fd);
    return volume_client_new(channel, pid, mount_fd, client, error);
}
