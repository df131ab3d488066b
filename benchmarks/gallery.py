"""Solve the missions of specs/bench, specs/fields and specs/hard, and draw docs/gallery.md with its pictures.

Prints a table of how long each report takes. Name missions to redraw only those.
"""

import argparse
import io
import time
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import stlc
from stlc.report.charts import DASHED
from stlc.report.figure import draw
from stlc.report.page import solution_page
from stlc.report.panels import Panels

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"
FOLDERS = {"bench": "Benchmarks", "fields": "Other fields", "hard": "Real sizes"}
INTRODUCTION = """# Gallery

Each picture is part of the [report](formats.md#reports-and-plots) on a plan that `stlc solve` found with no
settings. A ring marks the start. Regions to keep out of are grey, goals green or in their agent's colour, and
conditional regions amber. `python benchmarks/gallery.py` redraws this page.
"""


def save(name, size, layout, charts):
    figure = Figure(figsize=size, layout="constrained")
    for axes, chart in zip(figure.subplot_mosaic(layout).values(), charts):
        draw(chart, axes)
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=125)
    small = (
        Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    )
    small.save(IMAGES / f"{name}.png", optimize=True)


def highlights(panels):
    """The map, or else the two signals with the most bounds."""
    signals = next(iter(panels.sections.values()))
    return panels.maps or sorted(signals, key=lambda c: -sum(s.style is DASHED for s in c.shapes))[:2]


def page():
    lines = [INTRODUCTION]
    for folder, heading in FOLDERS.items():
        cells = [
            f"[{stlc.load(path).problem.title}](../specs/{folder}/{path.name})<br>"
            f"![{path.stem}](images/{folder}_{path.stem}.png)"
            for path in sorted(ROOT.glob(f"specs/{folder}/*.stl"))
        ]
        rows = [f"| {' | '.join(cells[i : i + 2])} |" for i in range(0, len(cells), 2)]
        lines += [f"## {heading}\n", "| | |", "| --- | --- |", *rows, ""]
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--time-limit", type=float, help="seconds of solving a mission")
    options = parser.parse_args()
    IMAGES.mkdir(exist_ok=True)
    print("| mission | status | report, CPU s | report, kB |\n| --- | --- | --- | --- |")
    for path in (path for folder in FOLDERS for path in sorted(ROOT.glob(f"specs/{folder}/*.stl"))):
        if options.names and path.stem not in options.names:
            continue
        mission = stlc.load(path)
        data = path.with_suffix(".csv") if mission.problem.signals else None
        solution = mission.solve(time_limit=options.time_limit, data=data)
        began = time.process_time()
        size = len(solution_page(solution).encode()) / 1000
        print(
            f"| {path.stem} | {solution.status} | {time.process_time() - began:.2f} | {size:.0f} |",
            flush=True,
        )

        panels = Panels({"": solution})
        charts = highlights(panels)
        if solution.status != "satisfied":
            charts[0] = replace(charts[0], title=f"{charts[0].title}: {solution.status.replace('_', ' ')}")
        height = sum(4.2 * chart.height + 0.7 for chart in charts)
        save(f"{path.parent.name}_{path.stem}", (4.9, height), ";".join("AB"[: len(charts)]), charts)
    (ROOT / "docs" / "gallery.md").write_text(page(), "utf-8")


if __name__ == "__main__":
    main()
