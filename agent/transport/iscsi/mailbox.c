#include "agent/transport/iscsi/mailbox.h"

#include <errno.h>

#define HEAD_SIZE 4096
#define MIN_TRANSFER (8 * KIB) /* a header and a whole block */
#define TRIES 3

static int read_status(struct session *session, const struct mailbox *mailbox,
                       struct wire_status *status, struct error *error)
{
    uint8_t sector[MAX_SECTOR_SIZE];
    struct scsi_command command =
        scsi_command_read(&mailbox->lun, 0, sector, mailbox->lun.sector_size);
    if (session_run(session, &command) != OUTCOME_GOOD)
        return fail(error, -EIO, "bass-target does not answer at LUN %d (%s)", mailbox->lun.number,
                    scsi_command_problem(&command));
    if (!wire_get_status(sector, status))
        return fail(error, -EINVAL, "LUN %d is not served by bass-target", mailbox->lun.number);
    return 0;
}

int mailbox_describe(struct session *session, int number, struct mailbox *described,
                     struct error *error)
{
    struct mailbox mailbox;
    int result = lun_describe(session, number, &mailbox.lun, error);
    if (result == 0)
        result = read_status(session, &mailbox, &mailbox.status, error);
    if (result < 0)
        return result;

    if (mailbox.status.oldest_version > WIRE_OLDEST_VERSION ||
        mailbox.status.newest_version < WIRE_OLDEST_VERSION)
        return fail(error, -EPROTO, "the bass-target at LUN %d needs a newer agent", number);
    if (mailbox.lun.write_protected || mailbox.lun.size < WIRE_MAX_MESSAGE ||
        mailbox.lun.max_transfer < MIN_TRANSFER)
        return fail(error, -EINVAL, "the mailbox at LUN %d is read-only, or its limits are too low",
                    number);
    *described = mailbox;
    return 0;
}

static bool send_message(struct session *session, const struct mailbox *mailbox, uint8_t *sector)
{
    struct scsi_command command =
        scsi_command_write(&mailbox->lun, 0, sector, mailbox->lun.sector_size);
    return session_run(session, &command) == OUTCOME_GOOD;
}

int mailbox_open(struct session *session, struct mailbox *mailbox, struct error *error)
{
    /* An OPEN of ours from a lost session may take the number first. */
    for (int tries = 0; tries < TRIES; tries++) {
        struct wire_status status;
        int result = read_status(session, mailbox, &status, error);
        if (result < 0)
            return result;
        uint8_t sector[MAX_SECTOR_SIZE] = {0};
        /* No key: this epoch only shuts out others, and the mailbox may be somebody else's. */
        wire_put_open_message(sector, mailbox->status.instance, status.epoch + 1, NULL);
        if (send_message(session, mailbox, sector)) {
            mailbox->status.epoch = status.epoch + 1;
            mailbox->status.sequence = 0;
            return 0;
        }
    }
    return fail(error, -EBUSY, "the mailbox at LUN %d cannot be opened", mailbox->lun.number);
}

bool mailbox_has_head_of(struct session *session, const struct mailbox *mailbox,
                         const struct lun *lun)
{
    /* A passing error looks just like a mismatch, and so does a write of ours in between. */
    for (int tries = 0; tries < TRIES; tries++) {
        uint8_t head[HEAD_SIZE], sector[MAX_SECTOR_SIZE] = {0};
        uint32_t length = MIN(sizeof head, lun->size);
        struct error ignored;
        if (lun_read(session, lun, 0, head, length, &ignored) < 0)
            return false;
        wire_put_proof_message(sector, mailbox->status.instance,
                               &(struct wire_proof){0, length, wire_hash(head, length)});
        if (send_message(session, mailbox, sector))
            return true;
    }
    return false;
}
