/*
 * What earlier opens have shown, of a file and of its siblings: whether absorbing paid, and which
 * pages were needed. It is a cache of fixed size, and being wrong costs only time. It does no I/O,
 * and any thread may call it.
 */
#pragma once

#include <glib.h>

#include "agent/history/pattern.h"

/* The same file is often used in different ways by opens that differ in this. */
enum opening {
    OPENING_COLD_WRITER,
    OPENING_WARM_WRITER, /* also of a new file */
    OPENING_READER,
};

/* From the most telling to the least. */
enum kinship {
    KIN_SELF,     /* the same name in the same directory, so that a new file inherits */
    KIN_SIBLINGS, /* the same directory and suffix */
    KIN_SHAPE,    /* the same suffix and size anywhere, as metric files have; for pages only */
    KIN_COUNT,
};

struct history_key {
    uint64_t hashes[KIN_COUNT];
    enum opening opening;
};

/* `directory` is any number that stays the same from mount to mount. */
struct history_key history_key(uint64_t directory, const char *name, uint64_t size,
                               enum opening opening);

struct history;

struct history *history_new(uint64_t memory_bytes);
void history_free(struct history *history);

/* Positive if absorbing has paid, negative if it has not, and 0 if nothing is known. */
int32_t history_gain_us(struct history *history, const struct history_key *key);

/* What absorbing saved an open, or would have. */
void history_note_gain(struct history *history, const struct history_key *key, int64_t gain_us);

struct accessed_spans history_guess_pages(struct history *history, const struct history_key *key,
                                          uint64_t file_pages);
void history_note_accesses(struct history *history, const struct history_key *key,
                           const struct accesses *accesses);

GBytes *history_export(struct history *history);

/* Takes in as much as fits. Returns false, and takes nothing, unless it is a whole export. */
bool history_import(struct history *history, GBytes *exported);
