#include "fuse/overlay/names.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "common/util.h"
#include "fuse/overlay/attributes.h"
#include "fuse/overlay/callers.h"
#include "fuse/overlay/outside.h"
#include "fuse/overlay/workers.h"

#define NEGLIGIBLE_BYTES (1 * MIB)

int names_make_entry(struct overlay *overlay, struct node *parent, const char *name,
                     struct node *child, struct fuse_entry_param *entry)
{
    struct stat status;
    int result = node_stat(child, &status);
    if (result < 0)
        return result;
    node_place(child, parent, name, 1);
    if (!child->is_known)
        outside_note_known(overlay, child, &status);
    *entry = (struct fuse_entry_param){
        .ino = node_id(child),
        .generation = overlay->nodes.generation,
        .attr = status,
        .attr_timeout = attributes_timeout(overlay, child),
        .entry_timeout = attributes_timeout(overlay, NULL),
    };
    return 0;
}

int names_look_up(struct overlay *overlay, struct node *parent, const char *name,
                  struct fuse_entry_param *entry)
{
    AUTO_RELEASE struct node *child = NULL;
    return node_find_child(parent, name, &child)
               ?: names_make_entry(overlay, parent, name, child, entry);
}

void names_withdraw(struct overlay *overlay, const struct fuse_entry_param *entry)
{
    if (entry->ino)
        nodes_forget(&overlay->nodes, entry->ino, 1);
}

int names_create_as_caller(fuse_req_t request)
{
    /* The lower file system has to apply the umask, since a default ACL takes its place. */
    static __thread bool has_own_umask;
    if (!has_own_umask && unshare(CLONE_FS) < 0)
        return -errno;
    has_own_umask = true;
    umask(fuse_req_ctx(request)->umask);
    return identity_assume(creator_of(request));
}

static void reply_entry(fuse_req_t request, int result, const struct fuse_entry_param *entry)
{
    struct overlay *overlay = overlay_of(request);
    if (result < 0)
        reply_result(request, result);
    else if (fuse_reply_entry(request, entry) < 0)
        names_withdraw(overlay, entry);
}

static int look_up(fuse_req_t request, fuse_ino_t parent_id, const char *name,
                   struct fuse_entry_param *entry)
{
    struct overlay *overlay = overlay_of(request);
    AUTO_RELEASE struct node *parent = NULL;
    int result = use_directory(request, parent_id, &parent);
    if (result == 0 && (result = names_look_up(overlay, parent, name, entry)) == -ENOENT) {
        /* An entry with no node lets the kernel remember that the name is free. */
        *entry = (struct fuse_entry_param){.entry_timeout = attributes_timeout(overlay, NULL)};
        return 0;
    }
    return result;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent_id, const char *name)
{
    struct fuse_entry_param entry = {0};
    reply_entry(request, look_up(request, parent_id, name, &entry), &entry);
}

/* Parks at most one request for each deleted file, and a frozen mount gets no more of those. */
static void on_forget_multi(fuse_req_t request, size_t count, struct fuse_forget_data *forgets)
{
    struct nodes *nodes = &overlay_of(request)->nodes;
    bool may_block = false;
    for (size_t i = 0; i < count && !may_block; i++)
        may_block = nodes_forgetting_may_block(nodes, forgets[i].ino, forgets[i].nlookup);
    if (may_block && !workers_begin_blocking(request))
        return;
    for (size_t i = 0; i < count; i++)
        nodes_forget(nodes, forgets[i].ino, forgets[i].nlookup);
    fuse_reply_none(request);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups)
{
    on_forget_multi(request, 1, &(struct fuse_forget_data){id, lookups});
}

/* What a new name is to stand for. */
struct new_name {
    mode_t mode;
    dev_t device;
    const char *link_text;
    fuse_ino_t existing_id;
};

static int make_name(fuse_req_t request, fuse_ino_t parent_id, const char *name,
                     struct new_name what, struct fuse_entry_param *entry)
{
    AUTO_RELEASE struct node *parent = NULL;
    AUTO_RELEASE struct node *existing = NULL;
    int result = use_directory(request, parent_id, &parent) ?: names_create_as_caller(request);
    if (result == 0 && what.existing_id)
        result = use_node(request, what.existing_id, &existing);
    if (result != 0)
        return result;

    if (existing)
        result = linkat(existing->fd, "", parent->fd, name, AT_EMPTY_PATH);
    else if (what.link_text)
        result = symlinkat(what.link_text, parent->fd, name);
    else if (S_ISDIR(what.mode))
        result = mkdirat(parent->fd, name, what.mode & ~S_IFMT);
    else
        result = mknodat(parent->fd, name, what.mode, what.device);
    return result < 0 ? -errno : names_look_up(overlay_of(request), parent, name, entry);
}

static void add_name(fuse_req_t request, fuse_ino_t parent_id, const char *name,
                     struct new_name what)
{
    struct fuse_entry_param entry = {0};
    reply_entry(request, make_name(request, parent_id, name, what, &entry), &entry);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode,
                     dev_t device)
{
    add_name(request, parent_id, name, (struct new_name){.mode = mode, .device = device});
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode)
{
    add_name(request, parent_id, name, (struct new_name){.mode = mode | S_IFDIR});
}

static void on_symlink(fuse_req_t request, const char *text, fuse_ino_t parent_id, const char *name)
{
    add_name(request, parent_id, name, (struct new_name){.link_text = text});
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent_id, const char *name)
{
    add_name(request, parent_id, name, (struct new_name){.existing_id = id});
}

/* Keeping a file frees its space a moment after the call, too late for a program that waits. */
static bool is_space_needed(const struct node *node, uint64_t bytes)
{
    struct statvfs usage;
    return bytes > NEGLIGIBLE_BYTES && fstatvfs(node->fd, &usage) == 0 &&
           usage.f_bavail * usage.f_frsize < bytes;
}

/*
 * What has lost its last name can still be a working directory, or be open in a way that we do not
 * see. A file with held writes is open for them, so that its blocks outlast the last patch.
 */
static void note_removed(struct node *node)
{
    struct stat status;
    if (!node || fstat(node->fd, &status) < 0 || status.st_nlink > 0)
        return;
    node_stop_keeping_recent(node);
    if (!(S_ISREG(status.st_mode) && is_space_needed(node, status.st_blocks * S_BLKSIZE)))
        node_keep_until_forgotten(node);
}

static int remove_name(fuse_req_t request, fuse_ino_t parent_id, const char *name, int flags)
{
    AUTO_RELEASE struct node *parent = NULL;
    AUTO_RELEASE struct node *victim = NULL;
    int result = use_directory(request, parent_id, &parent);
    if (result != 0)
        return result;
    node_find_child(parent, name, &victim);
    if (unlinkat(parent->fd, name, flags) < 0)
        return -errno;
    note_removed(victim);
    return 0;
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent_id, const char *name)
{
    reply_result(request, remove_name(request, parent_id, name, 0));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent_id, const char *name)
{
    reply_result(request, remove_name(request, parent_id, name, AT_REMOVEDIR));
}

static int move_name(fuse_req_t request, fuse_ino_t from_id, const char *from_name,
                     fuse_ino_t to_id, const char *to_name, unsigned flags)
{
    AUTO_RELEASE struct node *from = NULL;
    AUTO_RELEASE struct node *to = NULL;
    AUTO_RELEASE struct node *moved = NULL;
    AUTO_RELEASE struct node *replaced = NULL;
    int result = use_directory(request, from_id, &from) ?: use_directory(request, to_id, &to);
    if (result != 0 || (result = node_find_child(from, from_name, &moved)) != 0)
        return result;
    node_find_child(to, to_name, &replaced);

    /* ext4 writes a file out before it takes another's place, but only the data that it has. */
    ring_close(moved->ring);
    if (replaced && moved->absorber)
        absorber_drain(moved->absorber);
    if ((result = identity_assume(creator_of(request))) < 0)
        return result;
    if (renameat2(from->fd, from_name, to->fd, to_name, flags) < 0)
        return -errno;

    node_place(moved, to, to_name, 0);
    if (replaced && flags & RENAME_EXCHANGE)
        node_place(replaced, from, from_name, 0);
    note_removed(replaced);
    return 0;
}

static void on_rename(fuse_req_t request, fuse_ino_t from_id, const char *from_name,
                      fuse_ino_t to_id, const char *to_name, unsigned flags)
{
    reply_result(request, move_name(request, from_id, from_name, to_id, to_name, flags));
}

static int read_link(fuse_req_t request, fuse_ino_t id, char text[PATH_MAX + 1])
{
    AUTO_RELEASE struct node *node = NULL;
    int result = use_node(request, id, &node);
    if (result != 0)
        return result;
    ssize_t length = readlinkat(node->fd, "", text, PATH_MAX);
    if (length < 0)
        return -errno;
    text[length] = '\0';
    return 0;
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
    char *text = kernel_reply_space();
    int result = read_link(request, id, text);
    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_readlink(request, text);
}

void names_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->lookup = on_lookup;
    operations->forget = on_forget;
    operations->forget_multi = on_forget_multi;
    operations->mknod = on_mknod;
    operations->mkdir = on_mkdir;
    operations->symlink = on_symlink;
    operations->link = on_link;
    operations->unlink = on_unlink;
    operations->rmdir = on_rmdir;
    operations->rename = on_rename;
    operations->readlink = on_readlink;
}
