#include "agent/transport/iscsi/reservation.h"

#include <endian.h>
#include <errno.h>
#include <iscsi/scsi-lowlevel.h>
#include <string.h>

#define MAX_KEYS 511

/* An entry of READ FULL STATUS, which an iSCSI TransportID follows. */
#define STATUS_SIZE 24
#define STATUS_AT_FLAGS 12
#define STATUS_AT_LENGTH 20
#define STATUS_IS_HOLDER 0x01
#define TRANSPORT_ID_AT_NAME 4

/* The answer to PERSISTENT RESERVE IN, big-endian. */
struct key_list {
    uint32_t generation, length;
    uint64_t keys[MAX_KEYS];
};

static struct scsi_command question(int lun, uint8_t action, void *reply, uint16_t size)
{
    memset(reply, 0, size);
    struct scsi_command command = {
        .lun = lun,
        .cdb = {SCSI_OPCODE_PERSISTENT_RESERVE_IN, action},
        .cdb_size = 10,
        .may_be_short = true,
        .data = reply,
        .length = size,
    };
    scsi_set_uint16(command.cdb + 7, size);
    return command;
}

struct scsi_command reservation_command(int lun, struct reservation_reply *reply)
{
    return question(lun, SCSI_PERSISTENT_RESERVE_READ_RESERVATION, reply, sizeof *reply);
}

uint64_t reservation_holder(const struct reservation_reply *reply)
{
    uint64_t key;
    memcpy(&key, reply->bytes + offsetof(struct key_list, keys), sizeof key);
    return scsi_get_uint32(reply->bytes + offsetof(struct key_list, length)) ? be64toh(key) : 0;
}

static int read_keys(struct session *session, int lun, uint8_t action, struct key_list *list,
                     struct error *error)
{
    struct scsi_command command = question(lun, action, list, sizeof *list);
    if (session_run(session, &command) == OUTCOME_GOOD)
        return 0;
    return fail(error, command.outcome == OUTCOME_UNSUPPORTED ? -EOPNOTSUPP : -EIO,
                "cannot read the reservation of LUN %d: %s", lun, scsi_command_problem(&command));
}

int reservation_read(struct session *session, int lun, uint64_t key,
                     struct reservation *reservation, struct error *error)
{
    struct key_list list;
    int result = read_keys(session, lun, SCSI_PERSISTENT_RESERVE_READ_RESERVATION, &list, error);
    if (result < 0)
        return result;
    struct reservation found = {.holder = list.length ? be64toh(list.keys[0]) : 0};
    if (list.length && !found.holder)
        return fail(error, -EBUSY, "LUN %d is reserved by a cluster of other initiators", lun);

    result = read_keys(session, lun, SCSI_PERSISTENT_RESERVE_READ_KEYS, &list, error);
    if (result < 0)
        return result;
    found.untouched = list.generation == 0;
    for (size_t i = 0; i < MIN(be32toh(list.length) / sizeof key, MAX_KEYS); i++)
        found.registered |= be64toh(list.keys[i]) == key;
    *reservation = found;
    return 0;
}

char *reservation_holder_name(struct session *session, int lun)
{
    struct key_list list;
    struct error ignored;
    if (read_keys(session, lun, SCSI_PERSISTENT_RESERVE_READ_FULL_STATUS, &list, &ignored) < 0)
        return NULL;
    const uint8_t *entries = (const uint8_t *)list.keys;
    size_t end = MIN(be32toh(list.length), sizeof list.keys);
    for (size_t at = 0, next; at + STATUS_SIZE <= end; at = next) {
        next = at + STATUS_SIZE + scsi_get_uint32(entries + at + STATUS_AT_LENGTH);
        size_t start = at + STATUS_SIZE + TRANSPORT_ID_AT_NAME;
        if (!(entries[at + STATUS_AT_FLAGS] & STATUS_IS_HOLDER) || next > end || start >= next)
            continue;
        /* The session's ISID may follow a comma. */
        char *name = g_strndup((const char *)entries + start, next - start);
        name[strcspn(name, ",")] = '\0';
        return name;
    }
    return NULL;
}

static struct scsi_command change(struct session *session, int lun, uint8_t action, uint64_t key,
                                  uint64_t action_key)
{
    uint64_t parameters[3] = {htobe64(key), htobe64(action_key)};
    struct scsi_command command = {
        .lun = lun,
        .cdb = {SCSI_OPCODE_PERSISTENT_RESERVE_OUT, action,
                SCSI_PERSISTENT_RESERVE_TYPE_WRITE_EXCLUSIVE, [8] = sizeof parameters},
        .cdb_size = 10,
        .outgoing = true,
        .may_be_short = true,
        .data = parameters,
        .length = sizeof parameters,
    };
    session_run(session, &command);
    command.data = command.single.iov_base = command.link.data = NULL;
    return command;
}

static struct scsi_command register_key(struct session *session, int lun, uint64_t key)
{
    return change(session, lun, SCSI_PERSISTENT_RESERVE_REGISTER_AND_IGNORE_EXISTING_KEY, 0, key);
}

int reservation_take(struct session *session, int lun, uint64_t key, uint64_t holder,
                     struct error *error)
{
    struct scsi_command command = register_key(session, lun, key);
    if (command.outcome == OUTCOME_GOOD) {
        /* LIO knows a returning initiator as the holder; for tgt it is a stranger with our key. */
        command = change(session, lun, SCSI_PERSISTENT_RESERVE_RESERVE, key, 0);
        if (command.outcome == OUTCOME_CONFLICT && holder)
            command = change(session, lun, SCSI_PERSISTENT_RESERVE_PREEMPT, key, holder);
        if (command.outcome == OUTCOME_CONFLICT)
            register_key(session, lun, 0);
    }
    if (command.outcome == OUTCOME_GOOD)
        return 0;
    int code = command.outcome == OUTCOME_CONFLICT      ? -EBUSY
               : command.outcome == OUTCOME_UNSUPPORTED ? -EOPNOTSUPP
                                                        : -EIO;
    return fail(error, code, "cannot reserve LUN %d: %s", lun, scsi_command_problem(&command));
}

bool reservation_release(struct session *session, int lun, uint64_t key)
{
    change(session, lun, SCSI_PERSISTENT_RESERVE_RELEASE, key, 0);
    return register_key(session, lun, 0).outcome == OUTCOME_GOOD;
}
