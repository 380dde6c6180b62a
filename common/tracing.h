/* Loads and attaches the programs of bpf/, for the hints and for the probe. */
#pragma once

#include <bpf/libbpf.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

/* Call it before opening a skeleton: silences libbpf, and says why eBPF cannot work here. */
int tracing_prepare(struct error *error);

/*
 * Starts the programs of an opened skeleton. Those whose tracepoints this kernel lacks are left
 * out, and no longer have bpf_program__autoload().
 */
int tracing_start(struct bpf_object_skeleton *skeleton, struct error *error);

/* The kernel packs a device number differently from the C library. */
uint32_t tracing_device_number(dev_t device);

/* Repeated outside a system header, or the static analyser sees a leak in every skeleton. */
void bpf_object__destroy_skeleton(struct bpf_object_skeleton *skeleton);
