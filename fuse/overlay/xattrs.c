#include "fuse/overlay/xattrs.h"

#include <errno.h>
#include <string.h>
#include <sys/xattr.h>

#include "agent/files/lower.h"
#include "fuse/overlay/callers.h"

#define MAX_XATTR_BYTES 65536

/* With a size of 0, the caller only asks how much there is. */
static void reply_bytes(fuse_req_t request, ssize_t result, const char *bytes, size_t size)
{
    if (result < 0)
        reply_result(request, (int)result);
    else if (size == 0)
        fuse_reply_xattr(request, result);
    else if ((size_t)result > size)
        reply_result(request, -ERANGE);
    else
        fuse_reply_buf(request, bytes, result);
}

/* Reads the value of `name`; or with NULL, the list of names. */
static ssize_t read_xattr(fuse_req_t request, fuse_ino_t id, const char *name, char *bytes,
                          size_t size)
{
    AUTO_RELEASE struct node *node = NULL;
    int result = use_node(request, id, &node);
    if (result != 0)
        return result;
    /* The kernel asks before each open's first write, and a path through /proc is slow. */
    ssize_t length = !name ? listxattr(lower_path(node->fd).text, bytes, size)
                     : node->access >= ACCESS_READ
                         ? fgetxattr(node->fd, name, bytes, size)
                         : getxattr(lower_path(node->fd).text, name, bytes, size);
    return length < 0 ? -errno : length;
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
    char *value = g_malloc(size);
    reply_bytes(request, read_xattr(request, id, name, value, size), value, size);
    g_free(value);
}

/* The kernel guards the values of trusted attributes, but leaves the list to the file system. */
static ssize_t hide_trusted(char *names, ssize_t length)
{
    ssize_t kept = 0;
    for (ssize_t at = 0, size; at < length; at += size) {
        size = (ssize_t)strlen(names + at) + 1;
        if (!g_str_has_prefix(names + at, "trusted.")) {
            memmove(names + kept, names + at, size);
            kept += size;
        }
    }
    return kept;
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
    char *names = kernel_reply_space();
    ssize_t length = read_xattr(request, id, NULL, names, MAX_XATTR_BYTES);
    if (length > 0 && caller_of(request).uid != 0)
        length = hide_trusted(names, length);
    reply_bytes(request, length, names, size);
}

/* Setting an ACL costs set-group-ID, for a caller outside of the group. */
static int drop_set_group_id(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return -1;
    return status.st_mode & S_ISGID ? chmod(path, status.st_mode & ~(S_IFMT | S_ISGID)) : 0;
}

/* Sets the attribute; or with no value, removes it. */
static int change_xattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
    AUTO_RELEASE struct node *node = NULL;
    int result = use_node(request, id, &node);
    if (result != 0)
        return result;
    struct fd_path path = lower_path(node->fd);

    /* A write that drained later would take the file's capabilities away again. */
    struct absorber *absorber = node->absorber;
    absorber_begin(absorber);
    result = identity_assume(caller_of(request));
    if (result == 0) {
        result =
            value ? setxattr(path.text, name, value, size, flags) : removexattr(path.text, name);
        if (result == 0 && kernel_drops_set_id() && strcmp(name, "system.posix_acl_access") == 0)
            result = drop_set_group_id(path.text);
        result = result < 0 ? -errno : 0;
    }
    absorber_end(absorber);
    return result;
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
    reply_result(request, change_xattr(request, id, name, value, size, flags));
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    reply_result(request, change_xattr(request, id, name, NULL, 0, 0));
}

void xattrs_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getxattr = on_getxattr;
    operations->listxattr = on_listxattr;
    operations->setxattr = on_setxattr;
    operations->removexattr = on_removexattr;
}
