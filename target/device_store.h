/* A block device with O_DIRECT, as the iSCSI target must use it too. */
#pragma once

#include "target/store.h"

/* Takes over `fd` on success. */
int device_store_new(int fd, struct heartbeat *heartbeat, struct store **store);
