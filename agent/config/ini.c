#include "agent/config/ini.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\ufeff"
#define NO_BREAK_SPACE "\u00a0"
#define ZERO_WIDTH_SPACE "\u200b"

/* Returns the bytes as a string, converting UTF-16; NULL if they are not text. */
static char *decode(const char *data, size_t size)
{
    if (size >= 2 && (memcmp(data, "\xff\xfe", 2) == 0 || memcmp(data, "\xfe\xff", 2) == 0)) {
        gsize length = 0;
        g_autofree char *text =
            g_convert(data, (gssize)size, "UTF-8", "UTF-16", NULL, &length, NULL);
        return text && strlen(text) == length ? g_steal_pointer(&text) : NULL;
    }
    if (size == 0)
        return g_strdup("");
    return memchr(data, '\0', size) ? NULL : g_strndup(data, size);
}

/* The length of the blank at `text`, counting those that come with text pasted from a web page. */
static size_t blank_length(const char *text)
{
    static const char *const blanks[] = {NO_BREAK_SPACE, ZERO_WIDTH_SPACE, BYTE_ORDER_MARK};
    for (size_t i = 0; i < G_N_ELEMENTS(blanks); i++)
        if (strncmp(text, blanks[i], strlen(blanks[i])) == 0)
            return strlen(blanks[i]);
    return g_ascii_isspace(*text) || *text == '\x1a'; /* DOS ends a file with Ctrl-Z */
}

static char *skip_blanks(char *text)
{
    for (size_t length; (length = blank_length(text));)
        text += length;
    return text;
}

static char *trim(char *text)
{
    char *start = skip_blanks(text), *end = start;
    for (char *next = start; *next; next = skip_blanks(end))
        end = next + 1;
    *end = '\0';
    return start;
}

static bool starts_comment(const char *text)
{
    return *text == '#' || *text == ';';
}

static bool says_nothing(char *text)
{
    text = skip_blanks(text);
    return !*text || starts_comment(text);
}

/* Returns whether there was one. A comment follows a blank, so that /srv/a#1 stays whole. */
static bool cut_comment(char *text)
{
    while (*text) {
        char *next = skip_blanks(text);
        if (next > text && starts_comment(next)) {
            *text = '\0';
            return true;
        }
        text = next > text ? next : text + 1;
    }
    return false;
}

static int parse_value(char *text, struct ini_line *line, struct error *error)
{
    static const char *const quotes[][2] = {
        {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};
    char *start = skip_blanks(text);
    for (size_t i = 0; i < G_N_ELEMENTS(quotes); i++) {
        if (!g_str_has_prefix(start, quotes[i][0]))
            continue;
        start += strlen(quotes[i][0]);
        char *end = strstr(start, quotes[i][1]);
        if (!end)
            return fail(error, -EINVAL, "the quote is never closed");
        if (!says_nothing(end + strlen(quotes[i][1])))
            return fail(error, -EINVAL, "there is text after the closing quote");
        *end = '\0';
        line->value = start;
        return 0;
    }
    line->cut_at_comment = cut_comment(text);
    line->value = trim(text);
    return 0;
}

static int parse_line(char *text, struct ini_line *line, struct error *error)
{
    text = skip_blanks(text);
    if (*text == '[') {
        char *end = strchr(text, ']');
        if (!end || !says_nothing(end + 1))
            return fail(error, -EINVAL, "expected a section's name in brackets, alone on its line");
        *end = '\0';
        line->section = trim(text + 1);
        return 0;
    }

    char *end = text + strcspn(text, "=:#;");
    bool has_value = *end == '=' || *end == ':';
    *end = '\0';
    line->key = trim(text);
    if (!*line->key)
        return fail(error, -EINVAL, "expected KEY = VALUE");
    return has_value ? parse_value(end + 1, line, error) : 0;
}

int ini_walk(const char *name, const char *data, size_t size, ini_visitor *visit, void *context,
             struct error *error)
{
    g_autofree char *text = decode(data, size);
    if (!text)
        return fail(error, -EINVAL, "%s is not a text file: save it as UTF-8", name);

    unsigned number = 0;
    for (char *start = text, *next; *start; start = next) {
        char *end = start + strcspn(start, "\r\n");
        next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end ? 1 : 0);
        *end = '\0';
        struct ini_line line = {.number = ++number};
        if (says_nothing(start))
            continue;

        struct error cause;
        int result = parse_line(start, &line, &cause);
        if (result == 0)
            result = visit(&line, context, &cause);
        if (result < 0)
            return fail(error, result, "%s:%u: %s", name, number, cause.text);
    }
    return 0;
}
