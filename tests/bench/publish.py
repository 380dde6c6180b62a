"""Writes the tables and plots of docs/performance.md from the samples kept beside it."""

import re
import statistics
from pathlib import Path

from tests.bench import tables
from tests.bench.contenders import BASELINE
from tests.bench.experiments import EXPERIMENTS
from tests.bench.results import Results

DOCS = Path(__file__).parents[2] / "docs"
PAGE = DOCS / "performance.md"
ASSETS = DOCS / "performance"
NO_FIGURES = "This has not been measured yet.\n"
GENERATED = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def experiment_of(key: str) -> str:
    return key.partition("/")[0]


def merge(published: Results, new: Results) -> Results:
    """A table never mixes samples from different machines, or against another baseline."""
    before = {
        name: published.other_machines.get(name, published.machine)
        for name in map(experiment_of, published.cases)
    }
    machines = before | dict.fromkeys(map(experiment_of, new.cases), new.machine)
    cases = {
        key: samples
        for key, samples in published.cases.items()
        if before[experiment_of(key)] == machines[experiment_of(key)]
    } | new.cases
    baselines = {each.key(case): case.contenders[0] for each in EXPERIMENTS for case in each.cases}
    kept = {key: cases[key] for key, name in baselines.items() if name in cases.get(key, {})}
    usual = statistics.mode(machines.values() or [new.machine])
    return Results(usual, kept, {name: each for name, each in machines.items() if each != usual})


def fill_in(page: str, results: Results) -> str:
    parts = {
        each.name: tables.experiment_table(each, results) or NO_FIGURES for each in EXPERIMENTS
    }
    for name, machine in results.other_machines.items():
        parts[name] += f"\nThis was measured on {machine}.\n"
    parts["machine"] = f"The figures are from {results.machine}, unless noted.\n"
    if mismatched := set(parts) ^ {name for _, name, _ in GENERATED.findall(page)}:
        raise ValueError(f"{PAGE.name} and the experiments disagree about {sorted(mismatched)}")
    return GENERATED.sub(lambda match: f"{match[1]}\n{parts[match[2]]}\n{match[3]}", page)


def publish(new_results: Path) -> None:
    from tests.bench import plots  # only this needs matplotlib

    results = merge(Results.load(ASSETS / "results.json"), Results.load(new_results))
    if not any(BASELINE in samples for samples in results.cases.values()):
        raise ValueError("nothing has been measured against the baseline; run `make bench` first")
    PAGE.write_text(fill_in(PAGE.read_text(), results))
    results.save(ASSETS / "results.json")
    plots.draw_all(results, ASSETS)
