/* Every assumption and threshold behind the probe's verdict and advice. */
#pragma once

#include "common/util.h"

/* Round trips */

/* A disk that answers sooner, such as a local one, stands in for one on the network. */
#define LEAST_ROUND_TRIP_US 300
/*
 * The round trip is the time of the quickest reads, which load changes least. It takes this share
 * of them, because a few threads are woken early by another read.
 */
#define QUICK_READ_SHARE 0.1
/* Among fewer, even the quickest may have been held up. */
#define LEAST_TIMED_READS 10

#define ROUND_TRIPS_PER_PLAIN_SYNC 4 /* data and journal, flush, commit block, flush */
#define ROUND_TRIPS_PER_MAILBOX_SYNC 1

/* What the overlay costs */

#define FUSE_REQUEST_US 25
/* The overlay must save this many times what it costs. */
#define FUSE_MARGIN 1.5

#define REQUESTS_PER_OPEN 3   /* LOOKUP, OPEN, RELEASE */
#define REQUESTS_PER_CREATE 3 /* beyond its open: GETXATTR, and often a SETATTR and a RENAME */
#define REQUESTS_PER_REMOVE 2 /* LOOKUP, UNLINK */
#define REQUESTS_PER_ENTRY 1  /* whoever lists a directory mostly looks up each name */
#define REQUESTS_PER_WRITE 1  /* none in passthrough, but a file that gains is absorbing */
#define REQUESTS_PER_COLD_READ 1
#define REQUESTS_PER_SYNC 1
#define ENTRY_BYTES 32 /* with a name of 5 to 12 bytes */

/* Traffic */

/* A typical record's offset, hash and one range, on the wire. */
#define RECORD_BYTES 18

/* Content is not visible, so these shares of it are assumed to be left out of deltas. */
#define METADATA_SAVED_AS_BYTES 0.85
#define METADATA_SAVED_AS_SECTORS 0.25
#define REWRITES_SAVED_AS_BYTES 0.9
#define REWRITES_SAVED_AS_SECTORS 0.5

/* The read cache */

/* Each of the usual sizes is four times the last. */
#define SMALLEST_USUAL_CACHE_BYTES (64 * MIB)
/* For each size, in 1 MiB. At least half are left after thinning, which errs by about 1%. */
#define MOST_FOLLOWED_BLOCKS 16384
/* How many times as long as other data an unused block stays, as in the volume's cache. */
#define SMALL_RETENTION 64
#define METADATA_RETENTION 256
/* What a sequential run reads or writes beyond this is not kept. */
#define READ_STREAM_BYTES (20 * MIB)
#define WRITE_STREAM_BYTES (8 * MIB)
#define FOLLOWED_STREAMS 16
/* The advice is the smallest size that gets this share of the most hits. */
#define ENOUGH_HITS_SHARE 0.9

/* The least gain that is worth an option, or a new storage layer */

#define LEAST_ROUND_TRIPS 10
#define LEAST_OVERLAY_SHARE 0.01 /* of all round trips */
#define LEAST_SYNC_SHARE 0.2     /* likewise */
#define LEAST_CACHE_SHARE 0.2    /* of the round trips of reads and syncs */
#define LEAST_SAVED_BYTES (256 * KIB)
#define LEAST_SAVED_SHARE 0.2 /* of all traffic */

/* overlay= */

#define MAX_DIRECTORIES 16
/* So many chosen directories suggest more of their kind, so their parent is taken instead... */
#define MANY_DIRECTORIES 4
/* ...if it keeps this share of their gain. */
#define KEPT_SHARE 0.9

/* absorb= */

#define MAX_GLOBS 3
#define MAX_GLOBS_BYTES 256
#define GLOB_COVERAGE 0.9 /* of the spared writes to files that stay open */
/* A file that waits this often for each open may well have been new or cached when opened. */
#define WAITS_PER_LONG_OPEN 4

/* bassctl run */

/* What the ring saves on a write, and adds to a read. Other requests take longer. */
#define SMALL_REQUEST_US 12
#define LEAST_RUN_SHARE 0.2 /* of the time that a program would spend on an overlay */
#define MAX_RUN_PROGRAMS 10
