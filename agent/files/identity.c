#include "agent/files/identity.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdbool.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

static __thread struct identity current;
static __thread bool current_is_known;
static __thread struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

/* Leaving fsuid 0 drops the capabilities that override file permissions: take them up again. */
static int set_capabilities(bool may_use_reserve)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    if (sets[0].permitted == 0 && syscall(SYS_capget, &header, sets) < 0)
        return -errno;
    for (int i = 0; i < _LINUX_CAPABILITY_U32S_3; i++)
        sets[i].effective = sets[i].permitted;
    if (!may_use_reserve)
        sets[CAP_TO_INDEX(CAP_SYS_RESOURCE)].effective &= ~CAP_TO_MASK(CAP_SYS_RESOURCE);
    return syscall(SYS_capset, &header, sets) < 0 ? -errno : 0;
}

int identity_assume(struct identity identity)
{
    if (current_is_known && current.uid == identity.uid && current.gid == identity.gid)
        return 0;

    /* One of our own groups might own the reserved blocks. glibc would change every thread. */
    if (!current_is_known)
        syscall(SYS_setgroups, 0, NULL);
    current_is_known = false;

    /* These calls report no errors, only the value before them. */
    setfsgid(identity.gid);
    setfsuid(identity.uid);
    if ((gid_t)setfsgid(-1) != identity.gid || (uid_t)setfsuid(-1) != identity.uid)
        return -EPERM;

    int result = set_capabilities(identity.uid == 0);
    current = identity;
    current_is_known = result == 0;
    return result;
}
