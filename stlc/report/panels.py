"""Every chart of one solution, or of several on top of each other, by section."""

from collections.abc import Iterator, Mapping

import numpy as np

from stlc.report import charts as c
from stlc.report.demands import demands
from stlc.report.playback import Playback
from stlc.report.scene import maps
from stlc.report.series import Series
from stlc.report.subject import Subject
from stlc.report.timeline import timeline

CHARTS = 16  # the most in a section


class Panels:
    """The solutions are of one mission. Where there are several, a colour stands for each.

    `frames` are the samples that the slider stops at, and `moment` is the stop to show.
    """

    def __init__(self, solutions: Mapping[str, Subject]) -> None:
        self.problem = problem = next(iter(solutions.values())).problem
        asked = demands(problem)
        plans = [
            Playback(solution, problem, asked, name if len(solutions) > 1 else "", number)
            for number, (name, solution) in enumerate(solutions.items())
        ]
        with np.errstate(all="ignore"):
            self.maps, self.frames, self.moment = maps(plans)
            self.timeline = timeline(plans)
            series = Series(plans, self.frames)
            sections = {
                "Signals and limits": [*series.variables(mapped=bool(self.maps)), *series.quantities()],
                "Robustness of each predicate": list(series.predicates()),
                "Learning curve": list(_learning(plans)),
            }
        self.sections: dict[str, list[c.Chart]] = {}
        for heading, charts in sections.items():
            if len(charts) > CHARTS:
                heading += f" ({CHARTS} of {len(charts)})"
            self.sections[heading] = charts[:CHARTS]


def _learning(plans: list[Playback]) -> Iterator[c.Chart]:
    """By rollouts, or where methods differ in what they count, by the logarithm of time."""
    rollouts, seconds, costs, robustnesses = zip(*(plan.solution.curve.reshape(-1, 4).T for plan in plans))
    by_time = len(plans) > 1 or len(set(rollouts[0])) < 2
    xs = [np.log10(each.clip(1e-4)) for each in seconds] if by_time else rollouts
    x = np.concatenate(xs)
    across = c.extent(np.floor(x), np.ceil(x), pad=0.02) if by_time else c.extent(x, 0, pad=0.02)
    xlabel = "seconds" if by_time else "rollouts"
    for title, ys in (("Cost", costs), ("Robustness", robustnesses)):
        if len(x) > 1 and np.isfinite(np.concatenate(ys)).any():
            shapes = []
            for plan, points in zip(plans, map(c.curve, xs, ys)):
                shapes.append(c.Shape(c.LINE, points, plan.colour(), plan.name))
                shapes.append(c.Shape(c.SPECK, points[-1:] if len(points) > 30 else points, plan.colour()))
            yield c.Chart(title, shapes, across, c.extent(*ys), xlabel, timed=False, logarithmic=by_time)
