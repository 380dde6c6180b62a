/* What a volume hands to its successor. Cached content is not among it: see rule 12. */
#pragma once

#include "agent/handover/parcel.h"
#include "agent/transport/transport.h"
#include "agent/volume/cache.h"
#include "agent/volume/samples.h"

void saved_volume_put(const struct samples *samples, const struct cache *cache,
                      const struct mailbox_history *mailboxes, struct parcel *state);
void saved_volume_take(struct samples *samples, struct cache *cache,
                       struct mailbox_history *mailboxes, struct parcel *state);
