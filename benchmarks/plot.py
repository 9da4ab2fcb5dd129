"""Draws bpspool beside its peers, a panel for each row: `plot RESULTS.json PICTURE.svg`.

The results are what `scripts/bench --json` printed. The picture's format follows its suffix.
"""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.rows import ROWS, SYSTEMS, Results, figure

COLUMNS = 3
OURS, THEIRS, LIMIT, INK = "#0969da", "#9aa4af", "#d8dee4", "#1f2328"
NAMES = {
    "gridengine": "Grid Engine",
    "slurm": "Slurm",
    "htcondor": "HTCondor",
    "hyperqueue": "HyperQueue",
    "xargs": "xargs (limit)",
}
TITLES = {
    "submit_ms": ("Submit a job", "ms"),
    "round_trip_ms": ("Submit to finished", "ms"),
    "hop_ms": ("A hop of a dependency chain", "ms"),
    "array_per_s": ("Array throughput", "tasks a second"),
    "status_ms": ("List 2,000 jobs", "ms"),
    "held_job_kb": ("Memory for a waiting job", "kB"),
    "exec_ms": ("Start a program on a node", "ms"),
    "stream_mb_s": ("Stream to a node and back", "MB a second"),
    "api_submits_per_s": ("Submit from Python", "jobs a second"),
    "dag_chain_s": ("DAG: a chain of 100", "seconds"),
    "dag_fan_s": ("DAG: a fan of 1,000", "seconds"),
}


def compared(results: Results) -> dict[str, dict[str, float]]:
    """By row, then by system: the rows that bpspool and some peer both have."""
    rows = {
        row: {system: results[system][row] for system in SYSTEMS if row in results.get(system, ())}
        for row in TITLES
    }
    return {row: found for row, found in rows.items() if "bpspool" in found and len(found) > 1}


def draw_panel(axes: Axes, row: str, found: dict[str, float], room: int) -> None:
    """Bars start at zero, and are as thick in every panel of a line."""
    colours = [{"bpspool": OURS, "xargs": LIMIT}.get(system, THEIRS) for system in found]
    names = [NAMES.get(system, system) for system in found]
    bars = axes.barh(names, list(found.values()), height=0.68, color=colours)
    figures = axes.bar_label(bars, [figure(value) for value in found.values()], padding=4)
    for text in figures[0], axes.get_yticklabels()[0]:
        text.set(color=OURS, fontweight="bold")
    title, unit = TITLES[row]
    axes.set_title(title, loc="left", fontweight="bold", fontsize=10.5, pad=18)
    better = f"{unit}; {'more' if ROWS[row].is_rate else 'less'} is better"
    axes.annotate(
        better, (0, 1), (0, 5), xycoords="axes fraction", textcoords="offset points", alpha=0.7
    )
    axes.set(xlim=(0, 1.25 * max(found.values())), ylim=(room - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(results: Results, path: Path) -> None:
    rows = list(compared(results).items())
    if not rows:
        raise ValueError("no row was measured on both bpspool and a peer")
    lines = [rows[at : at + COLUMNS] for at in range(0, len(rows), COLUMNS)]
    rooms = [max(len(found) for _, found in line) for line in lines]
    with matplotlib.rc_context({"font.size": 9, "text.color": INK, "svg.hashsalt": "bpspool"}):
        picture = Figure((11, 0.25 * sum(rooms) + 0.75 * len(lines)), layout="constrained")
        grid = picture.add_gridspec(len(lines), COLUMNS, height_ratios=rooms, hspace=0.1)
        for at, (row, found) in enumerate(rows):
            draw_panel(picture.add_subplot(grid[at]), row, found, rooms[at // COLUMNS])
        picture.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        draw(json.loads(Path(sys.argv[1]).read_bytes())["results"], Path(sys.argv[2]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"plot: {error}; give the output of `scripts/bench --json`, and an .svg or .png")


if __name__ == "__main__":
    main()
