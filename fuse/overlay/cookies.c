/*
 * An odd cookie is the upper half of a position, rounded down. Seeking there finds the right entry,
 * whatever is removed meanwhile, provided that the entry before it lies lower still. Otherwise the
 * cookie is a nearby even number, and a table has its exact position. A directory of n names needs
 * about n * n / 2^31 of those: 500 for a million names.
 */
#include "fuse/overlay/cookies.h"

#include "common/lock.h"

/* Enough for twelve million names, in about a megabyte. */
#define MAX_EXACT 65536

static pthread_mutex_t tables_lock = PTHREAD_MUTEX_INITIALIZER;

void cookies_clear(struct cookies *cookies)
{
    g_clear_pointer(&cookies->exact, g_hash_table_destroy);
}

/* Called with the lock. Returns 0 if there is none. */
static int64_t look_up(const struct cookies *cookies, int64_t cookie)
{
    return cookies->exact ? (intptr_t)g_hash_table_lookup(cookies->exact, (void *)(intptr_t)cookie)
                          : 0;
}

/* Likewise. */
static void add(struct cookies *cookies, int64_t cookie, int64_t position)
{
    cookies->exact = cookies->exact ?: g_hash_table_new(NULL, NULL);
    g_hash_table_insert(cookies->exact, (void *)(intptr_t)cookie, (void *)(intptr_t)position);
}

static int64_t exact_cookie_for(struct cookies *cookies, int64_t position)
{
    LOCKED(&tables_lock);
    int64_t cookie = MAX((position >> 32) & ~1, 2);
    for (int64_t taken; (taken = look_up(cookies, cookie)) != 0;) {
        if (taken == position)
            return cookie;
        cookie = cookie + 2 < INT32_MAX ? cookie + 2 : 2;
    }
    /* The position itself is exact too, and fails only those programs. */
    if (cookies->exact && g_hash_table_size(cookies->exact) >= MAX_EXACT && position > INT32_MAX)
        return position;
    add(cookies, cookie, position);
    return cookie;
}

int64_t cookie_rounding(int64_t position)
{
    return MAX(((position >> 32) - 1) | 1, 0) << 32;
}

int64_t cookie_for(struct cookies *cookies, int64_t previous, int64_t position)
{
    int64_t rounded = cookie_rounding(position) >> 32;
    return rounded > previous >> 32 ? rounded : exact_cookie_for(cookies, position);
}

int64_t cookie_position(struct cookies *cookies, int64_t cookie)
{
    if (cookie > INT32_MAX)
        return cookie;
    LOCKED(&tables_lock);
    return look_up(cookies, cookie) ?: cookie << 32;
}

void cookies_save(const struct cookies *cookies, uint64_t node, GArray *rows)
{
    LOCKED(&tables_lock);
    if (!cookies->exact)
        return;
    GHashTableIter exact;
    g_hash_table_iter_init(&exact, cookies->exact);
    for (void *cookie, *position; g_hash_table_iter_next(&exact, &cookie, &position);)
        g_array_append_vals(rows, &(struct cookie_row){node, (intptr_t)cookie, (intptr_t)position},
                            1);
}

void cookies_restore(struct cookies *cookies, const struct cookie_row *row)
{
    LOCKED(&tables_lock);
    add(cookies, row->cookie, row->position);
}
