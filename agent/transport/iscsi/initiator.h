/*
 * Our standing with one LUN: the session, the local lock and the reservation. All of these calls
 * wait on the network, and one runs at a time. transport.h says what each is for.
 */
#pragma once

#include "agent/transport/iscsi/iscsi.h"
#include "agent/transport/iscsi/mailbox_search.h"
#include "agent/transport/iscsi/portal.h"
#include "agent/transport/lun_lock.h"

/* What ended sessions had sent, and the target may still carry out. */
struct stray_commands {
    bool writes, batch;
};

struct initiator {
    struct transport_config config;
    struct lun_lock lock;
    unsigned path;
    struct home homes[PATHS_MOST];
    struct session *session;
    struct lun lun, mailbox;
    struct stray_commands strays;
    uint64_t stray_port_hash;  /* of the port that they went to */
    bool target_has_restarted; /* since then, so that no old session is left at any port */
    unsigned ignored_pings;    /* sessions in a row that were dropped for one */

    /* As this session found them, for the step that reserves. */
    bool has_reservations, is_untouched;
    uint64_t holder;
    enum predecessor predecessor;

    bool established; /* it has been connected before */
    bool reserved;
    bool ousted; /* somebody else has had the LUN since; nothing may be written again */
};

/* Takes the local lock. */
int initiator_init(struct initiator *initiator, const struct transport_config *config,
                   struct error *error);

/* All the steps of the first connection. */
int initiator_open(struct initiator *initiator, unsigned path, struct mailbox_finding *mailbox,
                   struct error *error);

void initiator_add_strays(struct initiator *initiator, struct stray_commands strays);

/* Leaves `session` NULL if it fails. */
int initiator_reconnect(struct initiator *initiator, struct route route, struct error *error);
int initiator_reserve(struct initiator *initiator, struct error *error);
int initiator_fence(struct initiator *initiator, struct mailbox_search *search,
                    struct error *error);

int initiator_recheck(struct initiator *initiator, struct error *error);
int initiator_resize(struct initiator *initiator, struct error *error);
int initiator_find_mailbox(struct initiator *initiator, struct mailbox_search *search,
                           struct error *error);

void initiator_release(struct initiator *initiator);
