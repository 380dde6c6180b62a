/* Little-endian integers at any alignment. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define DEFINE_LITTLE_ENDIAN(bits)                                     \
    static inline void put_le##bits(uint8_t *at, uint##bits##_t value) \
    {                                                                  \
        value = htole##bits(value);                                    \
        memcpy(at, &value, sizeof value);                              \
    }                                                                  \
    static inline uint##bits##_t get_le##bits(const uint8_t *at)       \
    {                                                                  \
        uint##bits##_t value;                                          \
        memcpy(&value, at, sizeof value);                              \
        return le##bits##toh(value);                                   \
    }

DEFINE_LITTLE_ENDIAN(16)
DEFINE_LITTLE_ENDIAN(32)
DEFINE_LITTLE_ENDIAN(64)
