/*
 * Before Ceph takes a snapshot, it asks the transport to have the file system held still. Only the
 * main process can do that, so the two have a socket for parcels with these subjects.
 */
#pragma once

#define QUIESCE_BEGIN "quiesce" /* each is answered with the next, or with a refusal */
#define QUIESCE_DONE "quiesced"
#define QUIESCE_END "unquiesce" /* ends all that have begun, and has no answer */
