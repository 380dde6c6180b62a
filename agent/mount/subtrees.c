#include "agent/mount/subtrees.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/mount/table.h"
#include "common/util.h"

#define DIRECTORY_MODE 0755

/*
 * Before Linux 6.15, mounts can be cloned and joined only while they are attached. So the tree is
 * built in a namespace of its own, at a place from which nothing propagates. /proc is the one mount
 * that is sure to be there, even in a chroot.
 */
#define STAGE_MOUNT "/proc"
#define STAGE STAGE_MOUNT "/fs"

static bool is_empty(int root_fd)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", root_fd);
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));)
        if (strcmp(name, "lost+found") != 0)
            return false;
    return directory != NULL;
}

static int make_directory(int root_fd, const char *path)
{
    if (mkdirat(root_fd, path, DIRECTORY_MODE) < 0)
        return errno == EEXIST ? 0 : -errno;
    /* Whatever our umask is. */
    return fchmodat(root_fd, path, DIRECTORY_MODE, 0) < 0 ? -errno : 0;
}

/* What leads to `path` has been checked already. */
static int check_step(int root_fd, const char *path, bool make, struct error *error)
{
    struct stat status;
    int result = make ? make_directory(root_fd, path) : 0;
    if (result == 0 && fstatat(root_fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
        result = error_negative(-errno);
    if (result == -ENOENT)
        return fail(error, result,
                    "the file system has no directory %s: correct the name, or mount with "
                    "overlay=off and make it",
                    path);
    if (result != 0)
        return fail(error, result, "cannot %s %s: %s", make ? "make" : "look at", path,
                    strerror(-result));
    if (S_ISLNK(status.st_mode))
        return fail(error, -ELOOP, "%s is a symbolic link: give the directory that it leads to",
                    path);
    return S_ISDIR(status.st_mode) ? 0 : fail(error, -ENOTDIR, "%s is not a directory", path);
}

static int check_path(int root_fd, const char *path, bool make, struct error *error)
{
    for (const char *end = strchrnul(path, '/');; end = strchrnul(end + 1, '/')) {
        g_autofree char *step = g_strndup(path, end - path);
        struct error cause;
        int result = check_step(root_fd, step, make, &cause);
        if (result < 0)
            return fail(error, result, "cannot overlay %s: %s", path, cause.text);
        if (!*end)
            return 0;
    }
}

int subtrees_prepare(const struct lower *lower, char **directories, GPtrArray *warnings,
                     struct error *error)
{
    /* Anywhere else, a missing directory is more likely to be a mistyped one. */
    bool make = !(lower->attributes & MOUNT_ATTR_RDONLY) && is_empty(lower->root_fd);
    for (char **directory = directories; *directory; directory++) {
        int result = check_path(lower->root_fd, *directory, make, error);
        if (result < 0)
            return result;
        if (make)
            g_ptr_array_add(warnings, g_strdup_printf("the file system was empty, so the directory "
                                                      "%s has been made, and belongs to root",
                                                      *directory));
    }
    return 0;
}

struct assembly {
    const char *lower, *overlay;
    char **directories;
    int result; /* the whole tree as a descriptor, or a negative errno */
};

static int put_on_stage(const char *mount)
{
    return move_mount(AT_FDCWD, mount, AT_FDCWD, STAGE, MOVE_MOUNT_F_SYMLINKS) < 0 ? -errno : 0;
}

static int clone_tree(int directory_fd, const char *path, unsigned flags)
{
    int fd = open_tree(directory_fd, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | flags);
    return fd < 0 ? -errno : fd;
}

static int assemble(const struct assembly *assembly)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, STAGE_MOUNT, NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return -errno;
    int result = put_on_stage(assembly->overlay);
    if (result < 0)
        return result;
    AUTO_CLOSE int overlay_fd = open(STAGE, O_PATH | O_CLOEXEC);
    if ((result = overlay_fd < 0 ? -errno : put_on_stage(assembly->lower)) < 0)
        return result;

    for (char **directory = assembly->directories; *directory; directory++) {
        g_autofree char *path = g_build_filename(STAGE, *directory, NULL);
        AUTO_CLOSE int fd = clone_tree(overlay_fd, *directory, AT_SYMLINK_NOFOLLOW);
        if (fd < 0)
            return fd;
        if (move_mount(fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
            return -errno;
    }
    return clone_tree(AT_FDCWD, STAGE, AT_RECURSIVE);
}

/* The thread's namespace ends a moment after it is joined, and these two must not wait for that. */
static void *assemble_and_clear(void *argument)
{
    struct assembly *assembly = argument;
    assembly->result = assemble(assembly);
    for (int mounts = 2; assembly->result >= 0 && mounts > 0; mounts--)
        umount2(STAGE, MNT_DETACH);
    return NULL;
}

int subtrees_attach(const char *lower, const char *overlay, char **directories,
                    const char *mountpoint, struct error *error)
{
    struct assembly assembly = {.lower = lower, .overlay = overlay, .directories = directories};
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, assemble_and_clear, &assembly);
    if (!failure)
        pthread_join(thread, NULL);
    AUTO_CLOSE int tree_fd = failure ? -failure : assembly.result;
    if (tree_fd < 0)
        return fail(error, tree_fd, "cannot put the overlay on the directories of %s: %s",
                    mountpoint, strerror(-tree_fd));
    if (move_mount(tree_fd, "", AT_FDCWD, mountpoint, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno(error, "cannot mount at %s", mountpoint);
    return 0;
}

/* The overlay's mount of this directory that lies directly on `parent`, or NULL. */
static const struct mount_entry *overlay_on(const struct subtrees *subtrees, const GPtrArray *table,
                                            const struct mount_entry *parent, const char *directory)
{
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (entry->device == subtrees->overlay && entry->parent_id == parent->id &&
            strcmp(entry->root + 1, directory) == 0 && path_is_within(entry->path, parent->path))
            return entry;
    }
    return NULL;
}

/* Its path in the file system now, which a rename further up changes. NULL without its overlay. */
static char *find_place(const struct subtrees *subtrees, const GPtrArray *table,
                        const char *directory)
{
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *mount = table->pdata[i], *overlay;
        if (mount->device == subtrees->lower &&
            (overlay = overlay_on(subtrees, table, mount, directory)))
            return g_build_filename(mount->root, overlay->path + strlen(mount->path), NULL);
    }
    return NULL;
}

static char *find_exposure_of(const struct subtrees *subtrees, const GPtrArray *table,
                              const char *directory)
{
    g_autofree char *place = find_place(subtrees, table, directory);
    if (!place)
        return g_strdup_printf("the overlay on %s has been unmounted: only a new mount of the "
                               "volume brings it back",
                               directory);
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *mount = table->pdata[i];
        if (mount->device == subtrees->lower &&
            (path_is_within(place, mount->root) || path_is_within(mount->root, place)) &&
            !overlay_on(subtrees, table, mount, directory))
            return g_strdup_printf("%s shows %s without its overlay, which misses changes that are "
                                   "made there: unmount that, and bind with --rbind --make-rslave",
                                   mount->path, directory);
    }
    return NULL;
}

char *subtrees_find_exposure(const struct subtrees *subtrees, const GPtrArray *table)
{
    char *exposure = NULL;
    if (mount_table_of(table, subtrees->lower))
        for (char **directory = subtrees->directories; *directory && !exposure; directory++)
            exposure = find_exposure_of(subtrees, table, *directory);
    return exposure;
}
