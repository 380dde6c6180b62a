/* Any number of descriptors from one process to another, over a SOCK_SEQPACKET socket. */
#pragma once

#include <glib.h>
#include <stdint.h>

/*
 * `fds` is an array of int, and at least one is sent. Both fail with -ECONNRESET if the other side
 * has gone, and with -ETIMEDOUT at the deadline. After a failure, no received descriptor is open.
 */
int descriptors_send(int socket_fd, const GArray *fds, uint64_t deadline_us);
int descriptors_receive(int socket_fd, GArray *fds, uint64_t deadline_us);

void descriptors_close(GArray *fds);

/*
 * Grows this process's table for so many more. Once it has threads, each doubling of the table
 * waits for an RCU grace period.
 */
void descriptors_expect(unsigned count);
