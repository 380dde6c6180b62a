/* What goes wrong. Each run has only some kinds, since a few that recur find more than all at once.
 */
#pragma once

#include "tests/sim/run.h"

/* A bit for each kind. It tells the workload what errors they excuse. */
unsigned faults_choose(struct run *run);

void faults_strike(struct run *run, unsigned chosen);

/* Undoes all that does not pass by itself. Returns false if the volume has lost the LUN for good.
 */
bool faults_repair(struct run *run);
