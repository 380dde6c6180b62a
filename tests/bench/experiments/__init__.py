"""Every experiment, in the order in which they run."""

from tests.bench.experiments import applications, limits, tracing, writes

EXPERIMENTS = (
    *writes.EXPERIMENTS,
    *applications.EXPERIMENTS,
    *limits.EXPERIMENTS,
    *tracing.EXPERIMENTS,
)
