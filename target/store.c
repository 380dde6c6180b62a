#include "target/store.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/util.h"
#include "target/device_store.h"
#include "target/file_store.h"

/*
 * Two mailboxes on one volume would have separate epochs, and could not shut each other out. The
 * lock also outlasts a killed bass-target for as long as any of its writes is in flight, since each
 * of those holds the open file. So a successor never starts while an old batch can still land.
 */
static bool is_served_already(int fd)
{
    /* A byte that no volume has, so as not to meet the locks of other programs. */
    struct flock lock = {.l_type = F_WRLCK, .l_start = INT64_MAX - 1, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) < 0 && errno == EAGAIN;
}

int store_open(const char *path, struct heartbeat *heartbeat, struct store **store,
               struct error *error)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return fail_errno(error, "cannot open the volume %s", path);
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
        return fail(error, -EINVAL, "the volume %s is neither a file nor a block device", path);

    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC | (S_ISBLK(status.st_mode) ? O_DIRECT : 0));
    if (fd < 0)
        return fail_errno(error, "cannot open the volume %s", path);
    if (is_served_already(fd))
        return fail(error, -EBUSY, "another bass-target serves the volume %s", path);
    if (lseek(fd, 0, SEEK_END) <= 0)
        return fail(error, -EINVAL, "the volume %s is empty; name the data LUN's backing store",
                    path);

    if (S_ISREG(status.st_mode)) {
        *store = file_store_new(take_fd(&fd), heartbeat);
        return 0;
    }
    int result = device_store_new(fd, heartbeat, store);
    if (result < 0)
        return fail(error, result, "cannot set up direct I/O on %s: %s", path, strerror(-result));
    take_fd(&fd);
    return 0;
}
