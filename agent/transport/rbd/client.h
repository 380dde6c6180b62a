/*
 * What the transport does step by step: plain blocking code, for its control thread.
 *
 * There is one librados client for the life of the process, since the exclusive lock is that
 * client's. It mends its own connections, so a reconnect only asks whether the image is still ours.
 */
#pragma once

#include "agent/transport/rbd/ownership.h"
#include "agent/transport/rbd/quiesce.h"

struct client {
    struct transport_config config;
    struct image image;
    struct ownership ownership;
    struct quiesce quiesce;
    uint64_t size;       /* that the volume uses */
    uint64_t found_size; /* that the image had at the last check */
};

void client_init(struct client *client, const struct transport_config *config, int completion_fd);

/* Each fails with OUSTED if the mount must fail for good. */
typedef int client_procedure(struct client *client, struct error *error);

client_procedure client_begin;           /* a new mount */
client_procedure client_begin_inherited; /* after client_inherit() */
client_procedure client_reserve;
client_procedure client_check;
client_procedure client_resize;
client_procedure client_hand_over; /* releases the exclusive lock, for a restart */
client_procedure client_release;
client_procedure client_close; /* a watch that outlives its process holds up snapshots for 30 s */

/* Says why the mount has failed for good, when Ceph has refused a command of its own accord. */
void client_explain_ousting(const struct client *client, struct error *error);

void client_save(const struct client *client, struct parcel *state);
void client_inherit(struct client *client, struct parcel *state);
