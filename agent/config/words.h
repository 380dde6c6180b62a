/* Lists of the form a,b=c,d="e,f", as mount(8) knows them. */
#pragma once

/*
 * Splits at the commas outside double quotes, trims each word and drops empty ones. NULL if a
 * quote is left open. Free it with g_strfreev().
 */
char **words_split(const char *list);

/* Splits NAME[=VALUE] and unquotes the value, which is NULL if absent. The caller frees both. */
void word_split(const char *word, char **name, char **value);
