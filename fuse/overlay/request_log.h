/* The debug lines that begin and end each request. Both name it by the kernel's number for it. */
#pragma once

#include <linux/fuse.h>

/* From a protocol version after the 7.38 of Debian 12's headers. */
#define OPCODE_STATX 52

void request_log_arrival(const struct fuse_in_header *request);
void request_log_reply(const struct fuse_out_header *reply);
