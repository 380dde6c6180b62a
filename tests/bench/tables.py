"""Results as Markdown tables that read well in a terminal too."""

from collections.abc import Sequence

from tests.bench.contenders import contender_named
from tests.bench.experiment import Experiment
from tests.bench.figures import SHARES, TITLES, figure, percentage, ratio
from tests.bench.results import Results, Sample


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 2) -> str:
    """The columns after `text_columns` hold numbers. Empty columns are left out."""
    columns = []
    for index, column in enumerate(zip(header, *rows, strict=True)):
        if any(column[1:]):
            width = max(3, *map(len, column))
            is_text = index < text_columns
            cells = [cell.ljust(width) if is_text else cell.rjust(width) for cell in column]
            columns.append([cells[0], "-" * (width - 1) + ("-" if is_text else ":"), *cells[1:]])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))


def cell(name: str, samples: Sequence[Sample], baseline: Sequence[Sample]) -> str:
    if name not in SHARES:
        return figure(name, samples).text()
    return "" if samples is baseline else percentage(SHARES[name], samples, baseline).text("%")


def experiment_table(experiment: Experiment, results: Results) -> str:
    if experiment.table:
        return experiment.table(results)
    rows = []
    for case in experiment.cases:
        measured = results.cases.get(experiment.key(case), {})
        baseline = measured.get(case.contenders[0], [])
        by_recency = measured.get(case.by_recency, [])
        for index, (name, samples) in enumerate(measured.items()):
            compared = "rate" in experiment.figures and samples is not baseline
            hinted = compared and samples is not by_recency
            rows.append(
                [
                    "" if index else case.title,
                    contender_named(name).title,
                    *(cell(each, samples, baseline) for each in experiment.figures),
                    ratio("rate", samples, baseline).text("×", True) if compared else "",
                    ratio("rate", samples, by_recency).text("×", True) if hinted else "",
                    case.paper if name == "bass" else "",
                ]
            )
    titles = (TITLES.get(each, each) for each in experiment.figures)
    rates = ("Rate against the first", "Rate against recency alone")
    return markdown(["Work", "Stack", *titles, *rates, "The paper"], rows)
