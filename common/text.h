#pragma once

#include <stddef.h>

/*
 * Copies `raw` as one line of valid UTF-8: control characters and stray bytes become \xNN.
 * Truncates to `size`; four times the length of `raw`, plus one, always suffices.
 */
void text_make_printable(char *out, size_t size, const char *raw);
