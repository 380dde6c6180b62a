/* Checks the messages that arrive in the mailbox, and applies them. One thread owns it. */
#pragma once

#include "common/wire.h"
#include "target/store.h"

struct receiver;

/* `instance` tells this run from every other; the store stays the caller's. */
struct receiver *receiver_new(struct store *store, uint64_t instance);
void receiver_free(struct receiver *receiver);

/* Trusts nothing in the message. Only WIRE_DONE and WIRE_IO_ERROR can have written anything. */
enum wire_result receiver_take(struct receiver *receiver, const uint8_t *message, size_t length);

struct wire_status receiver_status(const struct receiver *receiver);
