"""The plots of docs/performance.md. Whatever was not measured is left out."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from tests.bench.contenders import contender_named
from tests.bench.experiment import USUAL_RTT_US
from tests.bench.figures import Spread, figure, number, ratio
from tests.bench.results import Results

BLUE, ORANGE, GREY, INK = "#2166ac", "#d6604d", "#9a9a9a", "#333333"

HEADLINE = {
    "cold/100": "Cold writes, 100 B",
    "cold/512": "Cold writes, 512 B",
    "cold/2048": "Cold writes, 2 KiB",
    "patterns/cached": "Cached writes, 100 B",
    "applications/mbox": "mbox appends",
    "applications/whisper": "Graphite's whisper",
    "applications/myisam": "MyISAM inserts",
    "commits/log": "Append + fdatasync",
    "commits/sqlite-journal": "SQLite, rollback journal",
    "commits/sqlite-wal-reused": "SQLite, reused WAL",
    "applications/pgbench": "pgbench",
    "whole-pages/write": "Streaming write",
    "whole-pages/read": "Streaming read",
    "applications/postmark": "PostMark",
    "applications/metadata": "Creating and renaming files",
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


def headline(results: Results) -> Figure:
    def against_plain(name: str) -> dict[str, Spread]:
        ratios = {
            label: ratio(name, results.samples(key, "bass"), results.samples(key, "plain"))
            for key, label in HEADLINE.items()
        }
        return {label: spread for label, spread in ratios.items() if spread}

    title = f"BASS against plain iSCSI: ext4, {USUAL_RTT_US} µs round trip, final flush included"
    plot, (speed, traffic) = canvas(title, 5.6, panels=2)
    rates = against_plain("rate")
    speed.set_xscale("log")
    draw_bars(speed, rates, [BLUE if s.median >= 1 else ORANGE for s in rates.values()], "×", 1)
    speed.axvline(1, color=INK, linewidth=0.8)
    speed.set_xlabel("Speed (log scale; more is better)")

    shares = {k: Spread([100 * v for v in s.values]) for k, s in against_plain("bytes").items()}
    draw_bars(traffic, shares, [BLUE if s.median < 101 else ORANGE for s in shares.values()], "%")
    traffic.set_xlabel("Bytes on the network (less is better)")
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
