/* Functions return a negative errno. Those that know more put one line for the user in here. */
#pragma once

struct error {
    char text[512];
};

/* Sets the text, with control characters made visible, and returns `code`. */
#define fail(error, code, ...) (error_set(error, __VA_ARGS__), (code))

/* As fail(), for a call that has just set errno: appends its description and returns -errno. */
#define fail_errno(error, ...) error_negative(error_set_errno(error, __VA_ARGS__))

void error_set(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
int error_set_errno(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Inline, so that the static analyser sees that a failure is never zero. */
static inline int error_negative(int code)
{
    return code < 0 ? code : -1;
}
