"""Draws the manual's table of what `compare.py` measured (`pip install matplotlib`).

python benchmarks/chart.py docs/performance.md docs/images/speed.png
"""

import pathlib
import re
import sys

from matplotlib.figure import Figure

ROW = re.compile(r"^\|(.*?)\| (.+?) \| ([\d,]+) \(([\d,]+) to ([\d,]+)\) \|", re.MULTILINE)


def read(page):
    """Each workload's loaders, with their median, lowest and highest rates."""
    table = page[page.index("| Work | Loader |") :].partition("\n\n")[0]
    results = {}
    for workload, loader, *rates in ROW.findall(re.sub(r"[*`]", "", table)):
        if workload.strip():
            loaders = results[workload.strip()] = {}
        loaders[loader] = [int(rate.replace(",", "")) for rate in rates]
    return results


def draw(results):
    heights = [len(loaders) + 0.5 for loaders in results.values()]
    figure = Figure((7, 0.27 * sum(heights) + 0.5 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (workload, loaders) in zip(panels, results.items(), strict=True):
        for name, (median, lowest, highest) in reversed(loaders.items()):
            spread = [[median - lowest], [highest - median]]
            color = "#2a6fbb" if name.startswith("jaxdata") else "#b5b5b5"
            bars = axes.barh(name, median, xerr=spread, color=color)
            axes.bar_label(bars, [f"{median:,.0f}"], padding=3)
        axes.set_title(f"{workload} (images/s)", loc="left", fontsize=10, fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


if __name__ == "__main__":
    draw(read(pathlib.Path(sys.argv[1]).read_text())).savefig(sys.argv[2], dpi=90)
