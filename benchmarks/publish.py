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
RACES = ("job", "patchwhite", "speed-up over each peer", "time over the limit or a baseline")
HEADLINES = {
    "1M 16x16 gray": "a million 16x16 patches of 8-bit images",
    "1M 8x8 RGB": "a million 8x8 RGB patches",
    "200k 16x16 from 1,000 small JPEGs": "200,000 patches from 1,000 JPEGs",
    "all-patch fit, all of Kodak": "the exact covariance of 9 million patches",
    "run on Kodak, with figures and report": "the command, with its figures and report",
}
MISSES = ("data", "plain fit", "LedoitWolf", "OAS", "shrinkage", "closer by", "time", "over a plain fit", "over OAS")
FOOTPRINTS = ("command", "time", "peak memory")


def machine():
    about = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    blas = next(each for each in threadpool_info() if each["user_api"] == "blas" and "numpy" in each["filepath"])
    packages = ("numpy", "scikit-learn", "numkong", "kornia", "torch", "opencv-python-headless", "distributed")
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
    if "misses" in result:
        return _miss_row(result)
    ranked = sorted(result["peers"].items(), key=lambda pair: pair[1])
    ratios = ", ".join(f"{name} {seconds / ours:.2f}x" for name, seconds in ranked)
    floors = ({"limit": result["limit"]} if result["limit"] else {}) | result["baselines"]
    return _line(
        (result["job"], _time(ours), ratios, ", ".join(f"{name} {ours / each:.2f}" for name, each in floors.items()))
    )


def _miss_row(result):
    misses, seconds = result["misses"], result["seconds"]
    figures = [
        f"{misses[name]:.3f}".replace("inf", "singular") for name in ("plain", "LedoitWolf", "OAS", "patchwhite")
    ]
    closer = min(misses["LedoitWolf"], misses["OAS"]) / misses["patchwhite"]
    costs = [f"{result['ours'] / seconds[name]:.1f}" for name in ("plain", "OAS")]
    return _line((result["job"], *figures, f"{closer:.1f}x", _time(result["ours"]), *costs))


def publish(groups):
    parts = [machine()]
    for title, results in groups.items():
        parts.append(f"### {title}")
        for header, kind in ((FOOTPRINTS, "megabytes"), (RACES, "peers"), (MISSES, "misses")):
            if rows := [row(result) for result in results if kind in result]:
                parts.append("\n".join([_line(header), _line(["---"] * len(header)), *rows]))
    results = {result["job"]: result for results in groups.values() for result in results if "peers" in result}
    _replace(DOCS / "performance.md", "\n\n".join(["", *parts, ""]))
    _replace(DOCS.parent / "README.md", f"\n{_headline(results)}\n")
    _chart(results.values()).savefig(DOCS / "pictures/speed.png")


def _replace(page, text):
    before, _, after = re.split(r"<!-- /?results -->", page.read_text())
    page.write_text(f"{before}<!-- results -->{text}<!-- /results -->{after}")


def _headline(results):
    def line(job, title):
        ours, (peer, seconds) = results[job]["ours"], min(results[job]["peers"].items(), key=lambda pair: pair[1])
        return _line((title, _time(ours), f"{seconds / ours:.1f}x ({peer})"))

    header = (f"job, on {usable_cores()} cores", "time", "speed-up over the fastest peer")
    return "\n".join([_line(header), _line(["---"] * 3), *map(line, HEADLINES, HEADLINES.values(), strict=True)])


def _chart(results):
    races = [each for each in results if each.get("peers")]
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
