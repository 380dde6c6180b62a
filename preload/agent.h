/* Calls to bassd, through the descriptor of a file. None is a cancellation point. */
#pragma once

#include "preload/descriptor.h"

/* Fails unless it is a regular file. Sends no request. */
bool identify_file(int fd, struct file_identity *identity);

/*
 * Room for `data_bytes` follows the call. A caller that has just identified the file gives its
 * device. Notes in the descriptor whether the file is on BASS, and returns RING_DECLINED if not.
 */
enum ring_answer agent_call(struct descriptor *descriptor, int fd, enum ring_operation operation,
                            struct ring_call *call, size_t data_bytes);

/* Has any process's grant for the file revoked. */
void agent_revoke(struct descriptor *descriptor, int fd, enum ring_revoke_reason reason);
