"""Draw the README's chart from the grid table in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"
table = (DOCS / "benchmarks.md").read_text("utf-8").split("## Every shape")[1].split("\n## ")[0]
rows = re.findall(r"^\| (.+?) \| \S+ \| (\S+) (\S+) \| \*\*(\S+)x", table, re.M)
rows = [(f"{case} ({peer})", float(ratio)) for case, peer, seconds, ratio in rows if float(seconds) > 0.05]

figure, ax = plt.subplots(figsize=(10, 0.26 * len(rows) + 0.9), layout="constrained")
bars = ax.barh(*zip(*rows, strict=True), color=["C0" if ratio >= 2 else "C1" for _, ratio in rows])
ax.bar_label(bars, fmt="%.1fx", padding=3, fontsize=8)
ax.axvline(1, color="black", linewidth=0.8)
ax.set(
    xscale="log",
    xlim=(0.5, 100),
    ylim=(len(rows) - 0.4, -0.6),
    xlabel="times faster than the fastest exact peer, build plus query",
)
ax.xaxis.set_major_formatter("{x:g}")
ax.tick_params(axis="y", labelsize=8, length=0)
ax.spines[["top", "right", "left"]].set_visible(False)
figure.savefig(DOCS / "images" / "speed.png", dpi=110)
