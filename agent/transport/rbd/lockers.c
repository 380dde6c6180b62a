#include "agent/transport/rbd/lockers.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <string.h>

#define LIST_SIZE (LOCKERS_MOST * sizeof(struct locker))

/* Takes the first of a list of strings, each of which ends in a zero. */
static void take_next(const char **list, char *field, size_t size)
{
    *list += g_strlcpy(field, *list, size) + 1;
}

int lockers_read(const struct image *image, const char *lock, struct lockers *lockers,
                 struct error *error)
{
    g_autofree char *header = image_header(image);
    char tag[256] = "", clients[LIST_SIZE], cookies[LIST_SIZE], addresses[LIST_SIZE];
    int is_exclusive;
    ssize_t count = ceph.rados_list_lockers(
        image->pool, header, lock, &is_exclusive, tag, &(size_t){sizeof tag}, clients,
        &(size_t){LIST_SIZE}, cookies, &(size_t){LIST_SIZE}, addresses, &(size_t){LIST_SIZE});
    if (count < 0 || count > LOCKERS_MOST)
        return image_fail(image, count < 0 ? (int)count : -E2BIG, "read the locks of", error);

    *lockers = (struct lockers){
        .lock = lock, .key = count ? g_ascii_strtoull(tag, NULL, 16) : 0, .count = count};
    const char *client = clients, *cookie = cookies, *address = addresses;
    for (struct locker *locker = lockers->each; locker < lockers->each + count; locker++) {
        take_next(&client, locker->client, sizeof locker->client);
        take_next(&cookie, locker->cookie, sizeof locker->cookie);
        take_next(&address, locker->address, sizeof locker->address);
    }
    return 0;
}

bool lockers_include(const struct lockers *lockers, const char *client)
{
    for (unsigned i = 0; i < lockers->count; i++)
        if (strcmp(lockers->each[i].client, client) == 0)
            return true;
    return false;
}

int lockers_join_claim(const struct image *image, uint64_t key, struct error *error)
{
    g_autofree char *header = image_header(image);
    g_autofree char *tag = g_strdup_printf("%016" PRIx64, key);
    int result = ceph.rados_lock_shared(image->pool, header, LOCK_CLAIM, "mount", tag,
                                        g_get_host_name(), NULL, 0);
    if (result == -EBUSY)
        return fail(error, result, "another host has just mounted %s", image->options->source.text);
    return result < 0 && result != -EEXIST ? image_fail(image, result, "lock", error) : 0;
}

int locker_remove(const struct image *image, const char *lock, const struct locker *locker,
                  struct error *error)
{
    g_autofree char *header = image_header(image);
    int result = ceph.rados_break_lock(image->pool, header, lock, locker->client, locker->cookie);
    return result < 0 && result != -ENOENT ? image_fail(image, result, "unlock", error) : 0;
}

int lockers_blocklist(const struct image *image, const struct lockers *lockers, uint32_t seconds,
                      struct error *error)
{
    int result = 0;
    for (unsigned i = 0; i < lockers->count && result == 0; i++)
        result =
            ceph.rados_blocklist_add(image->cluster, (char *)lockers->each[i].address, seconds);
    /* Each operation carries the epoch of our map, and an OSD catches up before it serves one. */
    if (result == 0 && lockers->count > 0)
        result = ceph.rados_wait_for_latest_osdmap(image->cluster);
    return result < 0 ? image_fail(image, result, "blocklist the holder of", error) : 0;
}
