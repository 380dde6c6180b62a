/* Numbers and switches as people type them. Each returns false, and sets nothing, on bad text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* on/off, yes/no, true/false or 1/0, in any case. */
bool parse_switch(const char *text, bool *value);

#define PLAIN_NAME_RULE "up to 63 letters, digits, '_', '.' and '-', with a letter or digit first"

/* For a file, a device and a unit alike: neither udev nor systemd changes such a name. */
bool is_plain_name(const char *text);

/* Decimal digits alone. */
bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *value);

/* 65536, 64M, 64 MiB, 1.5g. Every unit is a power of 1024. */
bool parse_size(const char *text, uint64_t *bytes);

/* 5, 0.5, 500ms, 30 s, 2min, 1h. A bare number is in seconds. */
bool parse_duration_us(const char *text, uint64_t *duration_us);
