"""Every experiment, in the order in which they run."""

from tests.bench.experiments import files, limits, paper, programs, tracing, writes

EXPERIMENTS = (
    programs.EXPERIMENT,
    *files.EXPERIMENTS,
    *writes.EXPERIMENTS,
    *limits.EXPERIMENTS,
    *tracing.EXPERIMENTS,
    paper.EXPERIMENT,
)
