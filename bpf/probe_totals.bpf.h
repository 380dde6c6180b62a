/* The probe's totals, kept for each CPU so that writers do not contend. */
#pragma once

#include "bpf/probe.h"
#include "bpf/probe_kernel.bpf.h"

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct probe_totals);
} totals_map SEC(".maps");

/* Never NULL, but the verifier wants it checked. */
static __always_inline struct probe_totals *cpu_totals(void)
{
    __u32 only = 0;
    return bpf_map_lookup_elem(&totals_map, &only);
}

/* Atomic even on one CPU: an interrupt may run another hook. */
static __always_inline void count(__u64 *counter, __u64 amount)
{
    if (amount)
        __sync_fetch_and_add(counter, amount);
}

/* The first bucket whose bound is not below `value`. Each bound is `factor` times the last. */
static __always_inline __u32 bucket_of(__u64 value, __u64 bound, __u32 factor, __u32 buckets)
{
    __u32 bucket = 0;
    for (; bucket < buckets - 1 && value > bound; bound *= factor)
        bucket++;
    bucket = opaque(bucket); /* or the verifier checks all that follows once for each bucket */
    return bucket < buckets ? bucket : 0;
}
