"""Results as Markdown tables that read well in a terminal too."""

from collections.abc import Sequence

from tests.bench.contenders import contender_named
from tests.bench.experiment import Case, Experiment, Goal
from tests.bench.figures import TITLES, Spread, figure, ratio
from tests.bench.results import Results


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


def experiment_table(experiment: Experiment, results: Results) -> str:
    if experiment.table:
        return experiment.table(results)
    rows = []
    for case in experiment.cases:
        measured = results.cases.get(experiment.key(case), {})
        baseline = measured.get(case.contenders[0], [])
        for index, (name, samples) in enumerate(measured.items()):
            compared = "rate" in experiment.figures and samples is not baseline
            rows.append(
                [
                    "" if index else case.title,
                    contender_named(name).title,
                    *(figure(each, samples).text() for each in experiment.figures),
                    ratio("rate", samples, baseline).text("×", True) if compared else "",
                    case.paper if name == "bass" else "",
                ]
            )
    titles = (TITLES.get(each, each) for each in experiment.figures)
    return markdown(["Work", "Stack", *titles, "Rate against the first", "The paper"], rows)


def measure_goal(experiment: Experiment, case: Case, goal: Goal, results: Results) -> Spread:
    samples = results.samples(experiment.key(case), goal.contender)
    if not goal.versus and not goal.versus_case:
        return figure(goal.figure, samples)
    key = f"{experiment.name}/{goal.versus_case or case.name}"
    return ratio(goal.figure, samples, results.samples(key, goal.versus or goal.contender))


def is_met(goal: Goal, value: float) -> bool:
    return value >= goal.bound if goal.relation == "at least" else value <= goal.bound


def goal_row(experiment: Experiment, case: Case, goal: Goal, results: Results) -> list[str]:
    measured = measure_goal(experiment, case, goal, results)
    unit = "×" if goal.versus or goal.versus_case else ""
    subject = TITLES.get(goal.figure, goal.figure)
    if goal.versus:
        subject += f", against {contender_named(goal.versus).title}"
    elif goal.versus_case:
        subject += f", against `{goal.versus_case}`"
    verdict = "not run" if not measured else "yes" if is_met(goal, measured.median) else "**no**"
    return [
        case.title,
        contender_named(goal.contender).title,
        subject,
        f"{'≥' if goal.relation == 'at least' else '≤'} {goal.bound:,g}{unit}",
        measured.text(unit, with_range=True),
        verdict,
    ]


def goals_table(experiments: Sequence[Experiment], results: Results) -> str:
    rows = []
    for experiment in experiments:
        for case in experiment.cases:
            for index, goal in enumerate(case.goals):
                title, *cells = goal_row(experiment, case, goal, results)
                rows.append(["" if index else title, *cells])
    return markdown(["Work", "Stack", "Figure", "Goal", "Measured", "Met"], rows, text_columns=3)
