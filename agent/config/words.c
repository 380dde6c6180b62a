#include "agent/config/words.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

char **words_split(const char *list)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    bool quoted = false;
    for (const char *start = list, *end = list;; end++) {
        quoted ^= *end == '"';
        if (*end && (quoted || *end != ','))
            continue;
        g_autofree char *word = g_strndup(start, end - start);
        if (*g_strstrip(word))
            g_strv_builder_add(words, word);
        if (!*end)
            return quoted ? NULL : g_strv_builder_end(words);
        start = end + 1;
    }
}

void word_split(const char *word, char **name, char **value)
{
    const char *equals = strchrnul(word, '=');
    *name = g_strstrip(g_strndup(word, equals - word));
    *value = NULL;
    if (!*equals)
        return;
    g_autofree char *text = g_strstrip(g_strdup(equals + 1));
    size_t length = strlen(text);
    bool quoted = length >= 2 && text[0] == '"' && text[length - 1] == '"';
    *value = quoted ? g_strndup(text + 1, length - 2) : g_strdup(text);
}
