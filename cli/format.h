/* Text for people. The results are values, so that several fit in one printf(). */
#pragma once

#include <json.h>
#include <stdint.h>

struct short_text {
    char text[32];
};

/* 512 B, 1.5 KiB, 20.0 GiB */
struct short_text format_bytes(uint64_t bytes);

/* 250 us, 1.2 ms, 3.0 s, 5 min, 2 h, 12 days */
struct short_text format_duration(uint64_t duration_us);

/* The same for a member of a report that is in seconds; "-" if it is zero or missing. */
struct short_text format_age(json_object *report, const char *key);

/* Prints raw bytes so that they cannot move the cursor or start a line. */
void print_text(const char *raw);
