/* A disk's life and its event loop. */
#include <errno.h>
#include <sys/eventfd.h>

#include "agent/volume/disk_state.h"

static void describe_features(const struct disk *disk)
{
    const struct options *options = disk->config.options;
    struct stats *stats = disk->stats;
    feature_set(&stats->features.target, FEATURE_ON, "connected");
    feature_set(&stats->features.diff, options->diff ? FEATURE_ON : FEATURE_OFF, "%s",
                options->diff ? "against known content and zeros" : "diff=off");

    /* Both need a mailbox, but stand ready in case one appears. */
    bool useless = disk->link.mailbox_state == MAILBOX_ABSENT;
    const char *idle = useless ? "idle without a mailbox" : NULL;
    feature_set(&stats->features.compress, options->compress ? FEATURE_ON : FEATURE_OFF, "%s",
                options->compress ? idle ?: "LZ4" : "compress=off");

    struct error error;
    if (!options->bpf)
        feature_set(&stats->features.bpf, FEATURE_OFF, "bpf=off");
    else if (options->mailbox == MAILBOX_OFF || options->read_only)
        feature_set(&stats->features.bpf, FEATURE_OFF, "hints are of no use with %s",
                    options->read_only ? "ro" : "mailbox=off");
    else if (!disk->config.inspecting)
        feature_set(&stats->features.bpf, FEATURE_OFF, "no file system is mounted by BASS");
    else if (hints_check(&error) < 0)
        feature_set(&stats->features.bpf, FEATURE_OFF, "%s", error.text);
    else
        feature_set(&stats->features.bpf, FEATURE_ON, "%s", idle ?: "available");
}

static int connect_first(struct disk *disk, struct error *error)
{
    struct link *link = &disk->link;
    int result = link->inspecting ? 0 : claim_take(&link->options->source, &link->claim, error);
    return result ?: link_connect(link, error);
}

int disk_open(const struct disk_config *config, struct disk **opened, struct error *error)
{
    const struct options *options = config->options;
    g_autofree struct disk *disk = g_new0(struct disk, 1);
    disk->config = *config;
    disk->stats = config->stats;
    disk->link = (struct link){options, config->stats, config->inspecting, .claim = claim_new()};
    disk->errand.link = &disk->link;
    disk->errand.done_fd = eventfd(0, EFD_CLOEXEC);
    if (disk->errand.done_fd < 0)
        return fail_errno(error, "cannot create an eventfd");
    int result = connect_first(disk, error);
    if (result < 0)
        return result;

    disk->lun = disk->link.lun;
    disk->memory_limit = options_queue_bytes(options);
    queue_init(&disk->queue, disk->lun.sector_size);
    known_init(&disk->known, options->diff ? options_known_bytes(options) : 0);
    disk->copy_search.sources = (struct copy_sources){&disk->known, &disk->queue};
    disk->packer = packer_new(options->compress);
    disk->batch.pieces = g_ptr_array_new();
    config->channel->patch_rate = 100000;
    config->channel->size = disk->lun.size;
    config->channel->sector_size = disk->lun.sector_size;
    describe_features(disk);
    *opened = g_steal_pointer(&disk);
    return 0;
}

void disk_bind(struct disk *disk, const struct binding *binding)
{
    witnesses_set_superblock(&disk->witnesses, binding->uuid_offset, binding->superblock,
                             sizeof binding->superblock);

    const struct options *options = disk->config.options;
    if (!options->bpf || options->mailbox == MAILBOX_OFF || options->read_only || disk->hints)
        return;
    struct feature *bpf = &disk->stats->features.bpf;
    struct error error;
    disk->hints_start_offset = binding->start_offset;
    if (binding->start_offset % VOLUME_BLOCK != 0)
        feature_set(bpf, FEATURE_OFF, "the partition is not aligned to 4 KiB");
    else if (hints_start(binding->loop_device, &disk->hints, &error) < 0)
        feature_set(bpf, FEATURE_OFF, "%s", error.text);
    else
        feature_set(bpf, FEATURE_ON, "logging dirty bytes");
}

static void add_chore(struct disk *disk, void *cookie, enum request_kind kind, int result,
                      uint64_t offset, uint64_t length)
{
    result = result ?: requests_refusal(disk, kind);
    if (result < 0) {
        disk->config.answer(cookie, kind, result, NULL, 0);
        return;
    }
    struct request *chore = request_add(&disk->chores, kind, cookie);
    chore->offset = offset;
    chore->length = length;
    chore->sequence = disk->queue.last_sequence;
}

bool disk_takes_discards(const struct disk *disk)
{
    return disk->lun.max_discard > 0;
}

/* It follows a flush and is answered once durable, so it is never replayed or shown to reads. */
void disk_discard(struct disk *disk, void *cookie, uint64_t offset, uint64_t length)
{
    const struct lun *lun = &disk->lun;
    bool valid = length > 0 && (offset | length) % lun->sector_size == 0 && offset < lun->size &&
                 length <= lun->size - offset;
    int result = !disk_takes_discards(disk) ? -EOPNOTSUPP : valid ? 0 : -EINVAL;
    add_chore(disk, cookie, REQUEST_DISCARD, result, offset, length);
}

void disk_grow(struct disk *disk, void *cookie)
{
    error_set(&disk->config.channel->grow_error, "the target does not answer");
    add_chore(disk, cookie, REQUEST_GROW, 0, 0, 0);
}

static void send_commands(struct disk *disk, uint64_t now, uint64_t *deadline_us)
{
    reads_send(disk, now);
    if (now < disk->writes_resume_us) {
        wake_by(deadline_us, disk->writes_resume_us);
        return;
    }
    if (disk->refused_pieces == 0)
        sectors_send(disk, now);
    if (disk->queue.has_mailbox)
        batches_send(disk, now, deadline_us);
    else
        flush_send_to_data_lun(disk, now);
    /* A read may have waited for a write that turned out to need no command. */
    if (disk->commands == 0)
        reads_send(disk, now);
    if (disk->queue.oldest && now < disk->flush_due_us)
        wake_by(deadline_us, disk->flush_due_us);
    poll_when_due(disk, now, deadline_us);
}

struct pollfd disk_prepare_wait(struct disk *disk, uint64_t *deadline_us)
{
    uint64_t now = now_us();
    if (!disk->errand_running) {
        commands_retry(disk, now, deadline_us);
        if (recovery_step(disk, now, deadline_us))
            send_commands(disk, now, deadline_us);
    }
    requests_expire(disk, now, deadline_us);
    stats_set(&disk->stats->queued_bytes, disk->queue.memory);
    stats_set(&disk->stats->known_bytes, known_memory(&disk->known));

    if (disk->errand_running)
        return (struct pollfd){disk->errand.done_fd, POLLIN, 0};
    if (disk->down_since_us && disk->commands == 0)
        return (struct pollfd){.fd = -1};
    return session_prepare_wait(disk->link.session, deadline_us);
}

void disk_service(struct disk *disk, short revents)
{
    if (disk->errand_running) {
        if (revents)
            recovery_finish_errand(disk);
    } else if (disk->link.session) {
        session_service(disk->link.session, revents);
        commands_collect(disk);
    }
}

void disk_announce_end(const struct disk *disk)
{
    claim_announce_end(&disk->link.claim);
}

void disk_end(struct disk *disk)
{
    disk->ending = true;
    disk_announce_end(disk);
}

bool disk_has_ended(const struct disk *disk)
{
    if (!disk->ending)
        return false;
    if (disk->fenced || disk->timed_out || recovery_is_failing(disk))
        return true;
    bool link_is_free = !disk->errand_running && disk->commands == 0;
    return !disk->queue.oldest && (link_is_free || disk->down_since_us);
}

int disk_release(struct disk *disk, struct error *error)
{
    if (disk->queue.oldest) {
        uint64_t bytes = 0;
        for (const struct piece *piece = disk->queue.oldest; piece; piece = piece->next)
            bytes += piece->length;
        char reason[FEATURE_REASON_SIZE];
        bool explained = feature_get(&disk->stats->features.target, reason) == FEATURE_FAILED;
        return fail(error, -EIO, "%llu bytes could not be made durable: %s",
                    (unsigned long long)bytes, explained ? reason : "the target was too slow");
    }
    if (!disk->errand_running && disk->commands == 0) {
        witnesses_select(&disk->witnesses, &disk->queue, disk->link.witnesses);
        link_release(&disk->link);
    }
    return 0;
}
