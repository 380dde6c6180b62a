/*
 * INI text, however an editor saved it. inih would cut lines at 200 bytes, join an indented line
 * to the one before it and drop the end of a password after " ;", all without a word.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/error.h"

struct ini_line {
    unsigned number;
    const char *section; /* set on a [section] line, which has no key */
    const char *key;
    const char *value;   /* without its quotes; NULL for a bare key */
    bool cut_at_comment; /* the value had no quotes, and " #" or " ;" ended it */
};

typedef int ini_visitor(const struct ini_line *line, void *context, struct error *error);

/*
 * Visits each line that says something. The first error, the visitor's too, ends the walk and is
 * reported as "NAME:LINE: ...". Errors of syntax quote nothing from the file.
 */
int ini_walk(const char *name, const char *data, size_t size, ini_visitor *visit, void *context,
             struct error *error);
