"""From samples to the published page."""

from tests.bench import tables
from tests.bench.experiment import Case, Experiment
from tests.bench.results import Results
from tests.bench.runner import schedule
from tests.bench.workload import Workload

CASE = Case("case", "Title", Workload(count=1), once=("bass-stock",))


def samples(*seconds):
    return [{"operations": 100, "seconds": each, "wire_bytes": 60_000} for each in seconds]


def test_order_alternates():
    first, second, third = ["plain", "bass", "bass-stock"], ["bass", "plain"], ["plain", "bass"]
    assert schedule(CASE) == first + second + third


def test_a_ratio_is_the_median_of_paired_runs():
    experiment = Experiment("it", [CASE], figures=("rate", "bytes"))
    results = Results("", {"it/case": {"plain": samples(10, 20, 90), "bass": samples(2, 10, 3)}})
    rows = tables.experiment_table(experiment, results).splitlines()[2:]
    assert [[cell.strip() for cell in row.split("|")[3:-1]] for row in rows] == [
        ["5", "600", ""],
        ["33.3", "600", "5× (2–30)"],
    ]
