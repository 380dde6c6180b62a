#include "cli/mkfs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>

#include "agent/mount/identify.h"
#include "cli/command.h"
#include "cli/launch.h"
#include "cli/release.h"
#include "common/program.h"
#include "common/util.h"

/* A file system that has lost its superblock has other metadata within this much. */
#define BLANK_BYTES (16 * MIB)

static bool begins_with_zeros(const struct lun_file *lun)
{
    size_t length = MIN(lun->size, BLANK_BYTES);
    g_autofree char *start = g_malloc(length);
    return pread_all(lun->fd, start, length, 0) == 0 && start[0] == 0 &&
           memcmp(start, start + 1, length - 1) == 0;
}

static int refuse_used(const char *device, struct error *error)
{
    AUTO_CLOSE int fd = open(device, O_RDONLY | O_CLOEXEC);
    struct lun_file lun = {.fd = fd};
    if (fd < 0 || ioctl(fd, BLKGETSIZE64, &lun.size) < 0 ||
        ioctl(fd, BLKSSZGET, &lun.sector_size) < 0)
        return fail_errno(error, "cannot open %s", device);
    g_autoptr(GArray) regions = NULL;
    int result = identify_all(&lun, &regions, error);
    if (result < 0)
        return result;

    const struct region *first = &g_array_index(regions, struct region, 0);
    const char *content = first->partition          ? "partitions"
                          : *first->type            ? first->type
                          : begins_with_zeros(&lun) ? NULL
                                                    : "something, perhaps a damaged file system";
    if (content)
        return fail(
            error, -EEXIST,
            "the LUN holds %s, and --mkfs would erase that: leave it out, or if you are sure, "
            "run mkfs yourself on the device of 'bassctl attach'",
            content);
    return 0;
}

int mkfs_on_blank(const char *source, char **lists, const char *type)
{
    g_autoptr(json_object) attached = NULL;
    struct invocation invocation = {.source = source, .attach = true};
    int status = launch_daemon(invocation, lists, "--attach", &attached);
    if (status != 0)
        return status;

    const char *device = json_get_text(attached, "device");
    g_autofree char *program = g_strconcat("mkfs.", type, NULL);
    struct error error;
    if (refuse_used(device, &error) < 0 ||
        program_run((const char *[]){program, "-q", device, NULL}, UINT64_MAX, NULL, &error) < 0)
        status = report(&error);
    return release(device, false) ?: status;
}
