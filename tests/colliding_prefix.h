/* Blocks that differ, yet have the same XXH3, as any user of a guest could craft them. */
#pragma once

#define XXH_INLINE_ALL /* for the default secret */
#include <xxhash.h>

#include "common/bytes.h"

#define COLLIDING_PREFIX_SIZE 256

/*
 * Blocks that begin with these bytes and go on alike have the same XXH3-64, whatever the variant.
 *
 * XXH3 takes a long input in stripes of eight 64-bit lanes. Of each lane it adds up the data, and
 * the product of the two halves of data ^ secret. A low half that equals the secret's makes that
 * product zero. Only the sum of the high halves is then left, in which the variant cancels out.
 */
static inline void fill_colliding_prefix(uint8_t prefix[COLLIDING_PREFIX_SIZE], uint32_t variant)
{
    for (size_t at = 0; at < COLLIDING_PREFIX_SIZE; at += 8) {
        size_t stripe = at / XXH_STRIPE_LEN, in_stripe = at % XXH_STRIPE_LEN;
        memcpy(prefix + at, XXH3_kSecret + stripe * XXH_SECRET_CONSUME_RATE + in_stripe, 4);
        put_le32(prefix + at + 4, stripe % 2 ? -variant : variant);
    }
}
