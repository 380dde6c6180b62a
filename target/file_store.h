/* A regular file, through the page cache that it shares with the iSCSI target. */
#pragma once

#include "target/store.h"

/* Takes over `fd`. */
struct store *file_store_new(int fd, struct heartbeat *heartbeat);
