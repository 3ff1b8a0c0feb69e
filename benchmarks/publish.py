"""Results as Markdown and as a chart, for docs/performance.md."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil
from matplotlib.figure import Figure
from threadpoolctl import threadpool_info

from patchwhite._report.canvas import ACCENT, AFTER, BEFORE
from patchwhite._threads import usable_cores

DOCS = Path(__file__).parents[1] / "docs"
RACES = ("job", "patchwhite", "speed-up over each peer", "time / limit")
FOOTPRINTS = ("command", "time", "peak memory")
NOT_PEERS = ("import numpy", "--no-figures", "two threads")


def machine():
    about = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    blas = next(each for each in threadpool_info() if each["user_api"] == "blas" and "numpy" in each["filepath"])
    packages = ("numpy", "scikit-learn", "kornia", "torch", "opencv-python-headless", "distributed")
    return (
        f"Measured on {usable_cores()} cores of {name[1] if name else platform.processor()} with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {blas['internal_api']} {blas['version']} "
        f"({blas.get('architecture')} kernel), Python {platform.python_version()}, "
        f"{', '.join(f'{package} {version(package)}' for package in packages)}."
    )


def row(result):
    ours = result["ours"]
    if "megabytes" in result:
        return _line((result["job"], _time(ours), f"{result['megabytes']:,.0f} MB"))
    ranked = sorted(result["peers"].items(), key=lambda pair: pair[1])
    ratios = ", ".join(f"{name} {seconds / ours:.2f}x" for name, seconds in ranked)
    return _line((result["job"], _time(ours), ratios, f"{ours / result['limit']:.2f}" if result["limit"] else ""))


def publish(groups):
    parts = [machine()]
    for title, results in groups.items():
        parts.append(f"### {title}")
        for header, kind in ((FOOTPRINTS, "megabytes"), (RACES, "peers")):
            if rows := [row(result) for result in results if kind in result]:
                parts.append("\n".join([_line(header), _line(["---"] * len(header)), *rows]))
    page = DOCS / "performance.md"
    before, _, after = re.split(r"<!-- /?results -->", page.read_text())
    page.write_text("\n\n".join([f"{before}<!-- results -->", *parts, f"<!-- /results -->{after}"]))
    _chart([result for results in groups.values() for result in results]).savefig(DOCS / "pictures/speed.png")


def _chart(results):
    races = [each for each in results if "peers" in each and not set(each["peers"]) & set(NOT_PEERS)]
    ratios = [min(each["peers"].values()) / each["ours"] for each in races]
    figure = Figure((8.5, 1 + 0.24 * len(races)), dpi=100, layout="constrained")
    axes = figure.subplots()
    colors = [AFTER if ratio >= 1 else BEFORE for ratio in ratios]
    bars = axes.barh([each["job"] for each in races], [ratio - 1 for ratio in ratios], left=1, color=colors)
    axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=3, fontsize=8)
    axes.axvline(2, color=ACCENT, linewidth=1, zorder=0)
    axes.set(xscale="log", xlabel="speed-up over the fastest peer", ylim=(len(races) - 0.4, -0.6))
    axes.set_xlim(0.6 * min(1, *ratios), 2 * max(ratios))
    axes.set_xticks(ticks := [1, 2, 5, 10, 100], [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.tick_params(axis="y", labelsize=9, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return figure


def _time(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def _line(cells):
    return f"| {' | '.join(cells)} |"
