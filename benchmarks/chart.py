"""Draws what `compare.py` measured (`pip install matplotlib`).

python benchmarks/chart.py build/benchmarks/results.json docs/images/speed.png
"""

import json
import pathlib
import statistics
import sys

from matplotlib.figure import Figure


def draw(results):
    heights = [len(loaders) + 0.5 for loaders in results.values()]
    figure = Figure((7, 0.27 * sum(heights) + 0.5 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (workload, loaders) in zip(panels, results.items(), strict=True):
        for name, result in reversed(loaders.items()):
            rates, median = result["rates"], statistics.median(result["rates"])
            spread = [[median - min(rates)], [max(rates) - median]]
            color = "#2a6fbb" if name.startswith("jaxdata") else "#b5b5b5"
            bars = axes.barh(name, median, xerr=spread, color=color)
            axes.bar_label(bars, [f"{median:,.0f}"], padding=3)
        axes.set_title(f"{workload} (images/s)", loc="left", fontsize=10, fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


if __name__ == "__main__":
    draw(json.loads(pathlib.Path(sys.argv[1]).read_text())).savefig(sys.argv[2], dpi=90)
