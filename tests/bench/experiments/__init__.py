"""Every experiment, in the order in which they run."""

from tests.bench.experiments import (
    cache,
    ceph,
    files,
    large_data,
    limits,
    paper,
    pauses,
    programs,
    ring,
    tracing,
    writes,
)

EXPERIMENTS = (
    programs.EXPERIMENT,
    *files.EXPERIMENTS,
    *writes.EXPERIMENTS,
    *ring.EXPERIMENTS,
    cache.EXPERIMENT,
    large_data.EXPERIMENT,
    *ceph.EXPERIMENTS,
    *limits.EXPERIMENTS,
    *pauses.EXPERIMENTS,
    *tracing.EXPERIMENTS,
    paper.EXPERIMENT,
)
