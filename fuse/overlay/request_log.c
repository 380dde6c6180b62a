#include "fuse/overlay/request_log.h"

#include <glib.h>
#include <inttypes.h>
#include <string.h>

#include "common/log.h"

#define NAME(opcode) [FUSE_##opcode] = #opcode

static const char *opcode_name(uint32_t opcode)
{
    static const char *const names[] = {
        NAME(LOOKUP),       NAME(FORGET),       NAME(GETATTR),         NAME(SETATTR),
        NAME(READLINK),     NAME(SYMLINK),      NAME(MKNOD),           NAME(MKDIR),
        NAME(UNLINK),       NAME(RMDIR),        NAME(RENAME),          NAME(LINK),
        NAME(OPEN),         NAME(READ),         NAME(WRITE),           NAME(STATFS),
        NAME(RELEASE),      NAME(FSYNC),        NAME(SETXATTR),        NAME(GETXATTR),
        NAME(LISTXATTR),    NAME(REMOVEXATTR),  NAME(FLUSH),           NAME(INIT),
        NAME(OPENDIR),      NAME(READDIR),      NAME(RELEASEDIR),      NAME(FSYNCDIR),
        NAME(CREATE),       NAME(INTERRUPT),    NAME(DESTROY),         NAME(IOCTL),
        NAME(NOTIFY_REPLY), NAME(BATCH_FORGET), NAME(FALLOCATE),       NAME(READDIRPLUS),
        NAME(RENAME2),      NAME(LSEEK),        NAME(COPY_FILE_RANGE), NAME(SYNCFS),
        NAME(TMPFILE),
    };
    if (opcode == OPCODE_STATX)
        return "STATX";
    return opcode < G_N_ELEMENTS(names) && names[opcode] ? names[opcode] : "unsupported";
}

void request_log_arrival(const struct fuse_in_header *request)
{
    char range[64] = "";
    /* The body of a WRITE begins with the same fields. */
    const struct fuse_read_in *body = (const void *)(request + 1);
    if (request->opcode == FUSE_READ || request->opcode == FUSE_WRITE)
        g_snprintf(range, sizeof range, ", %" PRIu32 " bytes at %" PRIu64, body->size,
                   body->offset);
    log_debug("overlay: request %" PRIu64 " is %s of node %" PRIu64 " by thread %" PRIu32 "%s",
              request->unique, opcode_name(request->opcode), request->nodeid, request->pid, range);
}

void request_log_reply(const struct fuse_out_header *reply)
{
    log_debug("overlay: request %" PRIu64 " is answered: %s", reply->unique,
              reply->error ? strerror(-reply->error) : "ok");
}
