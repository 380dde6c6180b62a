/*
 * From a batch's body to its message and back. The bodies of successive batches form one LZ4
 * stream: a journal repeats itself from commit to commit, though hardly within one.
 */
#pragma once

#include "common/records.h"
#include "common/wire.h"

struct packer;

struct packer *packer_new(bool compress);
void packer_free(struct packer *packer);

/* Makes the next batch stand alone. Call it whenever the last one may not have arrived. */
void packer_forget(struct packer *packer);

/* A writer for the next body, whose message will be no longer than `message_limit`. */
struct record_writer packer_begin(struct packer *packer, size_t message_limit);

/* Completes `header` and writes the message; returns its length. */
size_t packer_finish(struct packer *packer, const struct record_writer *writer,
                     struct wire_header header, uint8_t *message);

struct unpacker;

struct unpacker *unpacker_new(void);
void unpacker_free(struct unpacker *unpacker);

/* The body, good until the next call; NULL if it does not expand or fails its checksum. */
const uint8_t *unpacker_expand(struct unpacker *unpacker, const struct wire_header *header,
                               const uint8_t *message);
