#include "fuse/overlay/ring_gate.h"

#include "fuse/overlay/request_class.h"
#include "fuse/overlay/request_log.h"

/* A copy names two files. Each has a reference, since the answer lets the kernel forget them. */
static __thread struct node *entered[2];

bool ring_gate_allows_flags(uint32_t flags)
{
    return !(flags & (O_APPEND | O_DSYNC | O_DIRECT));
}

/* It leaves no page in the kernel's cache, so the grant's condition still holds after it. */
static bool is_like_ring_write(const struct fuse_write_in *write)
{
    return write->size <= RING_MAX_WRITE && !(write->write_flags & FUSE_WRITE_CACHE) &&
           ring_gate_allows_flags(write->flags);
}

static const char *describe_revocation(uint32_t opcode)
{
    switch (opcode) {
    case FUSE_READ:
        return "it was mapped, or read into the kernel's cache";
    case FUSE_WRITE:
        return "it got a write that a ring cannot take";
    case FUSE_OPEN:
        return "it was opened again";
    case FUSE_FLUSH:
    case FUSE_RELEASE:
        return "a descriptor of it was closed";
    default:
        return "its size, blocks or attributes were changed, or it was copied";
    }
}

/* Counted before the look at the ring: see ring_gate_is_busy(). */
static struct node *enter(struct node *node, uint32_t opcode)
{
    node_reference(node);
    node->revoking_requests++;
    ring_revoke(node->ring, describe_revocation(opcode));
    return node;
}

/* Whatever is not named here revokes, so that a new kind of request is safe from the start. */
void ring_gate_enter(struct nodes *nodes, const struct fuse_in_header *request)
{
    const void *body = request + 1;
    switch (request->opcode) {
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
    case FUSE_NOTIFY_REPLY:
    case FUSE_STATFS:
    case FUSE_GETXATTR:
    case FUSE_LISTXATTR:
    case FUSE_GETATTR: /* node_stat() closes the ring, for lookups and listings too */
    case OPCODE_STATX:
        return;
    default:
        break;
    }
    struct node *node = nodes_get(nodes, request->nodeid);
    if (!node)
        return;
    if (request->opcode == FUSE_FSYNC || request_is_ring_call(request))
        ring_empty(node->ring);
    else if (request->opcode == FUSE_LSEEK ||
             (request->opcode == FUSE_WRITE && is_like_ring_write(body)))
        ring_close(node->ring);
    else
        entered[0] = enter(node, request->opcode);

    if (request->opcode == FUSE_COPY_FILE_RANGE &&
        (node = nodes_get(nodes, ((const struct fuse_copy_file_range_in *)body)->nodeid_out)))
        entered[1] = enter(node, request->opcode);
}

void ring_gate_leave(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(entered) && entered[i]; i++) {
        entered[i]->revoking_requests--;
        node_unreference(g_steal_pointer(&entered[i]));
    }
}

bool ring_gate_is_busy(const struct node *node)
{
    return node->revoking_requests > 0;
}
