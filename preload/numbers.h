/*
 * Keeps dup2() apart from the getting of a grant. That is several calls on one number, which must
 * all reach the same file, and its memfd has a number which the program believes to be free.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Fails while a dup2() is under way. Until the second, signals are blocked and dup2() waits. */
bool numbers_pin(sigset_t *old_mask);
void numbers_unpin(const sigset_t *old_mask);

/* These bracket a dup2(), and keep errno. */
void numbers_begin_change(void);
void numbers_end_change(void);
