"""From samples to the published page."""

from tests.bench import publish, tables
from tests.bench.experiment import Case, Experiment
from tests.bench.experiments import programs
from tests.bench.results import Results
from tests.bench.runner import schedule
from tests.bench.workload import Workload

CASE = Case("case", "Title", Workload(count=1), once=("bass-stock",))


def samples(*seconds):
    same = {"operations": 100, "wire_bytes": 60_000, "cpu_seconds": 1}
    return [{**same, "seconds": each} for each in seconds]


def cells(row):
    return [cell.strip() for cell in row.split("|")[1:-1]]


def test_order_alternates():
    first, second, third = ["plain", "bass", "bass-stock"], ["bass", "plain"], ["plain", "bass"]
    assert schedule(CASE) == first + second + third


def test_a_ratio_is_the_median_of_paired_runs():
    experiment = Experiment("it", [CASE], figures=("rate", "bytes"))
    results = Results("", {"it/case": {"plain": samples(10, 20, 90), "bass": samples(2, 10, 3)}})
    rows = tables.experiment_table(experiment, results).splitlines()[2:]
    assert [cells(row)[2:] for row in rows] == [
        ["5", "600", ""],
        ["33.3", "600", "5× (2–30)"],
    ]


def test_the_share_of_bytes_sent_leaves_out_what_was_received():
    experiment = Experiment("it", [CASE], figures=("sent", "sent_share", "bytes_share"))
    plain = [{"operations": 100, "wire_bytes": 80_000, "sent_bytes": 40_000}]
    bass = [{"operations": 50, "wire_bytes": 20_000, "sent_bytes": 2000}]
    results = Results("", {"it/case": {"plain": plain, "bass": bass}})
    rows = tables.experiment_table(experiment, results).splitlines()[2:]
    assert [cells(row)[2:] for row in rows] == [["400", "", ""], ["40", "10%", "50%"]]


def test_a_cache_with_hints_is_also_set_against_recency_alone():
    case = Case("case", "Title", Workload(count=1), by_recency="bass,bpf=off")
    measured = {"plain": samples(12), "bass,bpf=off": samples(6), "bass": samples(2)}
    table = tables.experiment_table(
        Experiment("it", [case], figures=("rate",)), Results("", {"it/case": measured})
    )
    rows = [cells(row)[3:] for row in table.splitlines()[2:]]
    assert rows == [["", ""], ["2×", ""], ["6×", "3×"]]


def test_each_condition_of_a_program_has_its_column():
    cases = {
        "programs/git-cold-300us": {"plain": samples(10), "bass": samples(20)},
        "programs/git-warm-2ms": {"plain": samples(30), "bass": samples(10)},
    }
    header, _, row = map(cells, programs.speed_table(Results("", cases)).splitlines())
    assert dict(zip(header, row, strict=True)) == {
        "Program": "git",
        "Stack": "BASS",
        "Cold, 300 µs": "0.500×",
        "Warm, 2 ms": "3×",
        "Bytes, cold": "100%",
    }


def test_advice_that_differs_by_condition_shares_a_row_and_is_listed():
    cases = {
        "programs/git-cold-300us": {"plain": samples(10), "bass-advised": samples(20)},
        "programs/git-warm-2ms": {"plain": samples(30), "bass-advised,overlay=off": samples(10)},
    }
    rows = [
        cells(line) for line in programs.tables(Results("", cases)).splitlines() if "git" in line
    ]
    assert rows == [
        ["git", "BASS as advised", "0.500×", "3×", "100%"],
        ["git", "the defaults", "`overlay=off`"],
    ]


def test_publishing_leaves_nothing_of_another_baseline_on_the_page():
    earlier = Results("here", {"cold/100": {"legacy": samples(70), "bass": samples(10)}})
    new = Results("here", {"commits/log": {"plain": samples(20), "bass": samples(10)}})
    results = publish.merge(earlier, new)
    assert results == new
    page = publish.fill_in(publish.PAGE.read_text(), results)
    assert "Legacy" not in page
    generated = "".join(part[0] for part in publish.GENERATED.finditer(page))
    assert generated.count("| Plain iSCSI") == 1


def test_another_machine_replaces_only_its_own_tables_and_is_named_under_them():
    old, new = ({"plain": samples(seconds), "bass": samples(10)} for seconds in (70, 20))
    earlier = Results("here", dict.fromkeys(["cold/100", "commits/log", "files/mbox"], old))
    results = publish.merge(earlier, Results("there", {"files/rename": new}))
    assert results.cases == {"cold/100": old, "commits/log": old, "files/rename": new}
    parts = {
        match[2]: match[0]
        for match in publish.GENERATED.finditer(publish.fill_in(publish.PAGE.read_text(), results))
    }
    assert "from here" in parts["machine"]
    assert [name for name, text in parts.items() if "measured on there" in text] == ["files"]
    assert publish.merge(results, Results("a third")) == results
