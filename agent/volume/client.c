#include "agent/volume/client.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/volume/channel.h"
#include "agent/volume/pacer.h"
#include "agent/volume/queue.h"

struct volume_client {
    struct channel *channel;
    pid_t pid;
    int pid_fd, link_fd, quiesce_fd, lun_fd, control_fd;
    struct binding binding; /* zeros until it is bound */
};

struct channel *channel_new(void)
{
    struct channel *channel =
        mmap(NULL, sizeof *channel, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (channel == MAP_FAILED)
        return NULL;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&channel->client_alive, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return channel;
}

void channel_free(struct channel *channel)
{
    munmap(channel, sizeof *channel);
}

/* Waits for the process, frees the client, and tells how the process ended. */
static int finish(struct volume_client *client, struct error *error)
{
    close_fd(&client->lun_fd);
    close_fd(&client->control_fd);
    close_fd(&client->pid_fd);
    close_fd(&client->link_fd);
    close_fd(&client->quiesce_fd);
    /* If another thread took the mutex, its list of robust mutexes still points into the page. */
    bool unlocked = pthread_mutex_unlock(&client->channel->client_alive) == 0;

    int status = 0, result = 0;
    while (waitpid(client->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (client->channel->exit_error.text[0])
        result = fail(error, -EIO, "%s", client->channel->exit_error.text);
    else if (WIFSIGNALED(status))
        result = fail(error, -EIO, "the volume process died: %s", strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) != 0)
        result = fail(error, -EIO, "the volume process failed with status %d", WEXITSTATUS(status));

    if (unlocked)
        channel_free(client->channel);
    g_free(client);
    return result;
}

static struct volume_client *client_of(struct volume_child child)
{
    /* Before the control file is opened, which is the volume's cue to start waiting for it. */
    pthread_mutex_lock(&child.channel->client_alive);
    struct volume_client *client = g_new(struct volume_client, 1);
    *client = (struct volume_client){
        .channel = child.channel,
        .pid = child.pid,
        .pid_fd = (int)syscall(SYS_pidfd_open, child.pid, 0),
        .link_fd = child.link_fd,
        .quiesce_fd = child.quiesce_fd,
        .lun_fd = -1,
        .control_fd = -1,
    };
    return client;
}

int volume_client_new(struct volume_child child, int mount_fd, struct volume_client **opened,
                      struct error *error)
{
    struct volume_client *client = client_of(child);
    if (client->pid_fd >= 0 &&
        (client->control_fd = openat(mount_fd, CHANNEL_CONTROL_NAME, O_RDWR | O_CLOEXEC)) >= 0 &&
        (client->lun_fd = openat(mount_fd, CHANNEL_LUN_NAME, O_RDWR | O_DIRECT | O_CLOEXEC)) >= 0) {
        *opened = client;
        return 0;
    }

    /* If the volume has closed the connection, it has left the reason. */
    bool has_failed = errno == ENOTCONN || errno == ECONNABORTED || errno == ECONNREFUSED;
    int result = fail_errno(error, "cannot open the volume's file");
    if (!has_failed)
        kill(child.pid, SIGKILL);
    struct error ignored;
    finish(client, has_failed ? error : &ignored);
    return result;
}

void volume_offer(const struct volume_client *client, struct parcel *offer)
{
    parcel_put_fd(offer, "volume.lun", client->lun_fd);
    parcel_put_fd(offer, "volume.control", client->control_fd);
    parcel_put_number(offer, "volume.bound-device", client->binding.loop_device);
    parcel_put_number(offer, "volume.start-offset", client->binding.start_offset);
    parcel_put_number(offer, "volume.has-fast-commit", client->binding.has_fast_commit);
}

bool volume_offered_binding(struct parcel *offer, struct binding *binding)
{
    *binding = (struct binding){
        .loop_device = parcel_number(offer, "volume.bound-device"),
        .start_offset = parcel_number(offer, "volume.start-offset"),
        .has_fast_commit = parcel_number(offer, "volume.has-fast-commit"),
    };
    return binding->loop_device != 0;
}

static int await(struct volume_client *client, const char *subject, struct error *error)
{
    int result = parcel_receive(client->link_fd, subject, UINT64_MAX, NULL, error);
    return result == -ECONNRESET ? finish(client, error) ?: result : result;
}

int volume_client_inherit(struct volume_child child, struct parcel *offer,
                          struct volume_client **inherited, struct error *error)
{
    struct volume_client *client = *inherited = client_of(child);
    if (client->pid_fd < 0)
        return fail_errno(error, "cannot watch the volume process");
    client->lun_fd = parcel_take_fd(offer, "volume.lun");
    client->control_fd = parcel_take_fd(offer, "volume.control");
    volume_offered_binding(offer, &client->binding);
    parcel_say(client->link_fd, "watch");
    return await(client, "prepared", error);
}

int volume_await_ready(struct volume_client *client, struct error *error)
{
    return await(client, "ready", error);
}

int volume_pause(struct volume_client *client, int successor_fd, uint64_t deadline_us,
                 int *pause_fd, struct error *error)
{
    /* A socket for each pause, so that no late answer is taken for that of the next. */
    int ends[2];
    int result = parcel_socket_pair(ends, error);
    if (result < 0)
        return result;
    *pause_fd = ends[0];
    g_autoptr(Parcel) request = parcel_new("pause");
    parcel_put_fd(request, "pause", ends[1]);
    parcel_put_fd(request, "successor", successor_fd);
    result = parcel_send(client->link_fd, request, deadline_us, error);
    close_fd(&ends[1]);
    if (result == 0)
        result = parcel_receive(*pause_fd, "paused", deadline_us, NULL, error);
    if (result == -ETIMEDOUT)
        error_set(error, "the volume could not finish its reads and writes in time");
    return result;
}

int volume_retire(int pause_fd, struct error *error)
{
    if (!parcel_say(pause_fd, "retire"))
        return fail(error, -EREMOTEIO, "the volume process does not listen");
    return parcel_receive(pause_fd, "retired", UINT64_MAX, NULL, error);
}

void volume_reap(struct volume_client *client)
{
    poll_until(&(struct pollfd){client->pid_fd, POLLIN, 0}, 1, now_us() + US_PER_SECOND);
    waitpid(client->pid, NULL, WNOHANG);
}

int volume_lun_fd(const struct volume_client *client)
{
    return client->lun_fd;
}

uint32_t volume_sector_size(const struct volume_client *client)
{
    return client->channel->sector_size;
}

uint64_t volume_size(const struct volume_client *client)
{
    return client->channel->size;
}

pid_t volume_pid(const struct volume_client *client)
{
    return client->pid;
}

int volume_exit_fd(const struct volume_client *client)
{
    return client->pid_fd;
}

int volume_quiesce_fd(const struct volume_client *client)
{
    return client->quiesce_fd;
}

static int ask(const struct volume_client *client, unsigned long command, const void *argument)
{
    return ioctl(client->control_fd, command, argument) < 0 ? -errno : 0;
}

int volume_bind(struct volume_client *client, dev_t loop_device, uint64_t start_offset,
                uint64_t uuid_offset, bool has_fast_commit)
{
    struct binding binding = {loop_device, start_offset, uuid_offset, has_fast_commit, {0}};
    int result = pread_all(client->lun_fd, binding.superblock, sizeof binding.superblock,
                           round_down(uuid_offset, sizeof binding.superblock));
    if (result < 0)
        return result;
    client->binding = binding;
    return ask(client, CHANNEL_BIND, &binding);
}

static int send_patches(const struct volume_client *client, const uint8_t *message, size_t length)
{
    ssize_t written = length ? pwrite(client->control_fd, message, length, 0) : 0;
    return written < 0 ? -errno : (size_t)written == length ? 0 : -EIO;
}

static int pack_and_send(const struct volume_client *client, uint64_t owner,
                         const struct patch *patches, size_t count, uint8_t *message)
{
    size_t used = 0, packed = 0;
    for (const struct patch *patch = patches; patch < patches + count; patch++) {
        for (uint32_t done = 0; done < patch->length;) {
            struct patch_header header = {client->binding.start_offset + patch->device_offset +
                                              done,
                                          owner, patch->length - done};
            /* A long patch is cut between blocks, so that none of them is sent in two parts. */
            if (sizeof header + header.length > CHANNEL_MAX_PATCHES)
                header.length =
                    round_down(header.offset + CHANNEL_MAX_PATCHES - sizeof header, 4 * KIB) -
                    header.offset;
            if (used + sizeof header + header.length > CHANNEL_MAX_PATCHES ||
                packed >= pacer_message(volume_patch_rate(client))) {
                int result = send_patches(client, message, used);
                if (result < 0)
                    return result;
                used = packed = 0;
            }
            memcpy(message + used, &header, sizeof header);
            memcpy(message + used + sizeof header, (const uint8_t *)patch->data + done,
                   header.length);
            used += sizeof header + header.length;
            done += header.length;
            packed++;
        }
    }
    return send_patches(client, message, used);
}

int volume_patch(struct volume_client *client, uint64_t owner, const struct patch *patches,
                 size_t count)
{
    uint8_t *message = g_malloc(CHANNEL_MAX_PATCHES);
    int result = pack_and_send(client, owner, patches, count, message);
    g_free(message);
    return result;
}

uint64_t volume_patch_rate(const struct volume_client *client)
{
    return client->channel->patch_rate;
}

bool volume_next_lost_patch(const struct volume_client *client, uint64_t *cursor, uint64_t *owner)
{
    const struct channel *channel = client->channel;
    if (*cursor == channel->lost_patch_count)
        return false;
    *owner = channel->lost_patch_owners[*cursor % CHANNEL_LOST_PATCHES];
    /* Read again: the volume may have come round to this place meanwhile. */
    uint64_t count = channel->lost_patch_count;
    bool overwritten = count - *cursor >= CHANNEL_LOST_PATCHES;
    if (overwritten)
        *owner = VOLUME_ANY_OWNER;
    *cursor = overwritten ? count : *cursor + 1;
    return true;
}

int volume_keep(struct volume_client *client, uint64_t device_offset, uint64_t length)
{
    if (length == 0)
        return 0;
    struct channel_range range = {client->binding.start_offset + device_offset, length};
    int result = ask(client, CHANNEL_KEEP, &range);
    uint64_t end = round_up(range.offset + length, VOLUME_BLOCK);
    for (uint64_t at = round_down(range.offset, VOLUME_BLOCK); result == 0 && at < end;
         at += CHANNEL_MAX_FETCH)
        result = ask(client, CHANNEL_FETCH,
                     &(struct channel_range){at, MIN(CHANNEL_MAX_FETCH, end - at)});
    return result;
}

uint64_t volume_keep_limit(const struct volume_client *client)
{
    return client->channel->keep_limit;
}

int volume_drop(struct volume_client *client, uint64_t device_offset, uint64_t length)
{
    struct channel_range range = {client->binding.start_offset + device_offset, length};
    return length == 0 ? 0 : ask(client, CHANNEL_DROP, &range);
}

int volume_flush(struct volume_client *client)
{
    uint64_t queued = client->channel->queued_sequence;
    return client->channel->durable_sequence >= queued ? 0 : ask(client, CHANNEL_FLUSH, NULL);
}

int volume_grow(struct volume_client *client, struct error *error)
{
    int result = ask(client, CHANNEL_GROW, NULL);
    if (result < 0)
        return fail(error, result, "cannot read the LUN's new size: %s",
                    client->channel->grow_error.text);
    struct statx status;
    if (statx(client->lun_fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &status) < 0)
        return fail_errno(error, "cannot read the LUN's new size");
    return 0;
}

int volume_stop(struct volume_client *client, struct error *error)
{
    /* This waits as long as any I/O; the volume's own last flush is brief. */
    volume_flush(client);
    ask(client, CHANNEL_STOP, NULL);
    return finish(client, error);
}
