/* The block devices that are built on another, as sysfs has them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct layer {
    dev_t device;
    bool is_held;      /* another lies on it */
    char mapping[128]; /* its name in the device mapper; empty for any other device */
};

/* An array of struct layer: each before all that it lies on, and so `device` itself last. */
GArray *holders_list(dev_t device);
