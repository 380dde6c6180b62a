#include "agent/transport/iscsi/mailbox.h"

#include <errno.h>
#include <string.h>

#define SECTOR_BUFFER_SIZE 4096
#define MIN_TRANSFER (8 * KIB) /* a header and a whole block */
#define TRIES 3

int mailbox_read_status(struct session *session, const struct mailbox *mailbox,
                        struct wire_status *status, struct error *error)
{
    uint8_t sector[SECTOR_BUFFER_SIZE];
    struct order order = order_read(&mailbox->lun, 0, sector, mailbox->lun.sector_size);
    if (session_run(session, &order) != OUTCOME_GOOD)
        return fail(error, -EIO, "bass-target does not answer at LUN %d (%s)", mailbox->lun.number,
                    order_problem(&order));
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
        result = mailbox_read_status(session, &mailbox, &mailbox.status, error);
    if (result < 0)
        return result;

    if (mailbox.status.oldest_version > WIRE_VERSION ||
        mailbox.status.newest_version < WIRE_VERSION)
        return fail(error, -EPROTO, "the bass-target at LUN %d needs a newer agent", number);
    if (mailbox.lun.write_protected || mailbox.lun.size < WIRE_MAX_MESSAGE ||
        mailbox.lun.max_transfer < MIN_TRANSFER)
        return fail(error, -EINVAL, "the mailbox at LUN %d is read-only, or its limits are too low",
                    number);
    *described = mailbox;
    return 0;
}

struct order mailbox_order(const struct mailbox *mailbox, uint8_t *message, size_t length)
{
    size_t padded = round_up(length, mailbox->lun.sector_size);
    memset(message + length, 0, padded - length);
    return order_write(&mailbox->lun, 0, message, padded);
}

static bool send_small(struct session *session, const struct mailbox *mailbox,
                       struct wire_header header, const void *body)
{
    uint8_t message[SECTOR_BUFFER_SIZE];
    header.instance = mailbox->status.instance;
    header.payload_length = header.body_length;
    wire_put_header(message, &header, body);
    memcpy(message + WIRE_HEADER_SIZE, body, header.body_length);
    struct order order = mailbox_order(mailbox, message, WIRE_HEADER_SIZE + header.body_length);
    return session_run(session, &order) == OUTCOME_GOOD;
}

int mailbox_open(struct session *session, struct mailbox *mailbox, struct error *error)
{
    /* An OPEN of ours from a lost session may take the number first. */
    for (int tries = 0; tries < TRIES; tries++) {
        struct wire_status status;
        int result = mailbox_read_status(session, mailbox, &status, error);
        if (result < 0)
            return result;
        struct wire_header header = {.type = WIRE_OPEN, .epoch = status.epoch + 1};
        if (send_small(session, mailbox, header, "")) {
            mailbox->status.epoch = header.epoch;
            mailbox->status.sequence = 0;
            return 0;
        }
    }
    return fail(error, -EBUSY, "the mailbox at LUN %d cannot be opened", mailbox->lun.number);
}

bool mailbox_sees(struct session *session, const struct mailbox *mailbox, uint64_t offset,
                  const void *content, uint32_t length)
{
    uint8_t body[WIRE_PROOF_SIZE];
    wire_put_proof(body, &(struct wire_proof){offset, length, wire_hash(content, length)});
    struct wire_header header = {.type = WIRE_PROOF, .body_length = sizeof body};
    /* A passing error looks just like a mismatch. */
    for (int tries = 0; tries < TRIES; tries++)
        if (send_small(session, mailbox, header, body))
            return true;
    return false;
}

bool mailbox_has_head_of(struct session *session, const struct mailbox *mailbox,
                         const struct lun *lun)
{
    uint8_t head[SECTOR_BUFFER_SIZE];
    uint32_t length = MIN(sizeof head, lun->size);
    struct error ignored;
    return lun_transfer(session, lun, false, 0, head, length, &ignored) == 0 &&
           mailbox_sees(session, mailbox, 0, head, length);
}
