"""The plots of docs/performance.md. Whatever was not measured is left out."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from tests.bench.contenders import RING, contender_named
from tests.bench.experiment import USUAL_RTT_US
from tests.bench.experiments.programs import CONDITIONS, PROGRAMS
from tests.bench.figures import Spread, figure, number, ratio
from tests.bench.results import Results

BLUE, ORANGE, GREY, INK = "#2166ac", "#d6604d", "#9a9a9a", "#333333"

SINGLE_STEPS = {
    "cold/100": "Cold writes, 100 B",
    "ring/cold": "The same, bassctl run",
    "files/mbox": "Appends to cold files",
    "commits/log": "Append + fdatasync",
    "whole-pages/write": "Streaming write",
    "whole-pages/read": "Streaming read",
    "files/du": "du of a cold tree",
    "files/create": "Creating small files",
    "files/postmark": "PostMark, all cached",
}
ROUND_TRIP_CASES = {0: "round-trips/0", USUAL_RTT_US: "rivals/512", 1000: "round-trips/1000"}
ROUND_TRIP_LINES = {
    "bass": (BLUE, "o-"),
    "bass-stock": (BLUE, "s--"),
    "direct-32": (GREY, "s--"),
    "plain": (GREY, "o-"),
}


def canvas(title: str, height: float, panels: int) -> tuple[Figure, list[Axes]]:
    plot = Figure(figsize=(9, height), dpi=110, layout="constrained")
    plot.suptitle(title, fontweight="bold", color=INK)
    all_axes = list(plot.subplots(1, panels, sharey=True, squeeze=False)[0])
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
    return plot, all_axes


def draw_bars(
    axes: Axes, rows: dict[str, Spread], colours: Sequence[str], unit: str, base: float = 0
) -> None:
    """Bars from `base` to each median, with a whisker over the runs and the value beside it."""
    for row, (spread, colour) in enumerate(zip(rows.values(), colours, strict=True)):
        if not spread:
            continue
        axes.barh(row, spread.median - base, left=base, color=colour, height=0.68)
        axes.plot([min(spread.values), max(spread.values)], [row, row], color=INK, linewidth=1)
        end = (max(base, *spread.values), row)
        label = axes.annotate(
            spread.text(unit), end, (5, 0), textcoords="offset points", va="center"
        )
        label.set_bbox({"color": "white", "pad": 1})
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(left=False)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}{unit}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.use_sticky_edges = False
    axes.margins(x=0.22)
    if not base:
        axes.set_xlim(left=0)


def against_plain(results: Results, name: str, keys: dict[str, str]) -> dict[str, Spread]:
    def ours(key: str) -> str:
        return RING if key.startswith("ring/") else "bass"

    return {
        label: ratio(name, results.samples(key, ours(key)), results.samples(key, "plain"))
        for key, label in keys.items()
    }


def draw_speeds(axes: Axes, results: Results, keys: dict[str, str], title: str) -> None:
    rates = against_plain(results, "rate", keys)
    axes.set_xscale("log")
    draw_bars(
        axes, rates, [BLUE if s and s.median >= 1 else ORANGE for s in rates.values()], "×", 1
    )
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_title(title, fontsize=10)


def draw_traffic(axes: Axes, results: Results, keys: dict[str, str], title: str) -> None:
    ratios = against_plain(results, "bytes", keys)
    shares = {label: Spread([100 * v for v in each.values]) for label, each in ratios.items()}
    draw_bars(
        axes, shares, [BLUE if s and s.median < 101 else ORANGE for s in shares.values()], "%"
    )
    axes.set_xticks([0, 50, 100])
    axes.set_title(title, fontsize=10)


def headline(results: Results) -> Figure:
    """Every program, whether it gains or loses, and single kinds of work below them."""
    plot = Figure(figsize=(9, 8), dpi=110, layout="constrained")
    plot.suptitle(
        f"BASS with default options against plain iSCSI: ext4, {USUAL_RTT_US} µs round trip, "
        "final flush included",
        fontweight="bold",
        fontsize=11,
        color=INK,
    )
    panels = plot.subplot_mosaic(
        [["cold", "warm", "bytes"], ["steps", "steps", "steps' bytes"]],
        height_ratios=[len(PROGRAMS), len(SINGLE_STEPS)],
    )
    cold, warm = (
        {program.key(condition): program.title for program in PROGRAMS}
        for condition in CONDITIONS
        if condition.rtt_us == USUAL_RTT_US
    )
    draw_speeds(panels["cold"], results, cold, "Programs: speed, cold cache")
    draw_speeds(panels["warm"], results, warm, "Speed, warm cache")
    draw_traffic(panels["bytes"], results, cold, "Network bytes, cold cache")
    draw_speeds(
        panels["steps"],
        results,
        SINGLE_STEPS,
        "Single kinds of work: speed (log scales; more is better)",
    )
    draw_traffic(panels["steps' bytes"], results, SINGLE_STEPS, "Network bytes")

    # One scale for both, with room for the values on the right.
    rates = [against_plain(results, "rate", keys) for keys in (cold, warm)]
    values = [value for each in rates for spread in each.values() for value in spread.values]
    for name in ("cold", "warm"):
        panels[name].set_xticks([0.25, 1, 4])
        panels[name].set_xlim(min([0.5, *values]) / 1.2, max([2, *values]) * 2.2)
    for name, axes in panels.items():
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelleft=name in ("cold", "steps"))
    return plot


def rivals(results: Results) -> Figure:
    measured = results.cases.get("rivals/512", {})
    names = sorted(measured, key=lambda name: -figure("rate", measured[name]).median)
    contenders = {name: contender_named(name) for name in names}
    colours = [BLUE if contender.bass else GREY for contender in contenders.values()]
    title = f"Cold aligned 512-byte writes, {USUAL_RTT_US} µs round trip"
    plot, (speed, traffic) = canvas(title, 3.8, panels=2)
    for axes, name in ((speed, "rate"), (traffic, "bytes")):
        rows = {each.title: figure(name, measured[key]) for key, each in contenders.items()}
        draw_bars(axes, rows, colours, "")
        axes.locator_params(axis="x", nbins=4)
    bound = 1e6 / USUAL_RTT_US
    speed.axvline(bound, color=ORANGE, linestyle=":")
    speed.set_xlabel(f"Writes a second (dotted: {number(bound)}, one per round trip)")
    traffic.set_xlabel("Wire bytes per write")
    return plot


def round_trips(results: Results) -> Figure:
    plot, (axes,) = canvas("Cold aligned 512-byte writes, by distance", 4, panels=1)
    for name, (colour, style) in ROUND_TRIP_LINES.items():
        rates = {us: figure("rate", results.samples(k, name)) for us, k in ROUND_TRIP_CASES.items()}
        points = {rtt_us: rate.median for rtt_us, rate in rates.items() if rate}
        label = contender_named(name).title
        axes.plot(list(points), list(points.values()), style, color=colour, label=label)
    rtts_us = range(50, max(ROUND_TRIP_CASES) + 1, 10)
    bound = [1e6 / rtt_us for rtt_us in rtts_us]
    axes.plot(rtts_us, bound, ":", color=ORANGE, label="One write per round trip")
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.set_xticks(list(ROUND_TRIP_CASES))
    axes.set_xlabel("Added round trip, µs")
    axes.set_ylabel("Writes a second")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return plot


def draw_all(results: Results, directory: Path) -> None:
    for name, draw in (("headline", headline), ("rivals", rivals), ("round-trips", round_trips)):
        draw(results).savefig(directory / f"{name}.png", metadata={"Software": None})
