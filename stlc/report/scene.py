"""The map: paths among the regions of a plane."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stlc.ir.expr import evaluate
from stlc.report import charts as c
from stlc.report.contours import Field, corners, deepest, outlines, sampled, to_edge, zoomed
from stlc.report.plane import Plane, Point, Region, planes, skeleton
from stlc.report.playback import Playback

PROBES = np.logspace(-8, 8, 97) * np.exp(2.4j * np.arange(97))  # a spiral through all scales and directions
WIDEST, TALLEST = 0.4, 0.85  # a map's height over its width
LETTER = 0.014  # a label's letter, as a share of the map's width
COLOURS = {"keep out": c.GREY, "allowed": c.SKY, "conditional": c.AMBER, "goal": c.GREEN}
WORK = 3e7  # nodes times grid points, for one region
OUTLINES = 1600  # that moving regions may have between them, over all frames


@dataclass(eq=False)
class Place:
    region: Region
    kept: bool  # it must hold throughout
    points: set[Point]  # that it is asked of
    side: int = 1  # that is shaded: -1 is where it fails
    outline: np.ndarray | None = None  # if that side is bounded and keeps still

    @property
    def name(self) -> str:
        """Of the shaded side: `not clear` where the predicate `clear` fails. Or else of its task."""
        demand = self.region.demand
        if not demand.name:
            return "" if re.fullmatch(r"task\d+", demand.task) else demand.task
        return "not " * ((self.side < 0) == (demand.label == demand.name)) + demand.name


def maps(plans: list[Playback]) -> tuple[list[c.Chart], np.ndarray, int]:
    """With the samples that the slider stops at, fewer the more there is to move, and the stop to show."""
    plan = plans[0]
    views = {plane: _places(plane, plan) for plane in planes(plan.problem, plan.demands)}
    moving = sum(1 + p.region.size // 60 for places in views.values() for p in places if p.region.reads)
    count = min(len(plan.t), int(np.clip(OUTLINES / max(moving, 1), 9, 201)))
    frames = np.linspace(0, len(plan.t) - 1, count).round().astype(int)
    scenes = [Scene(plane, places, plans, frames) for plane, places in views.items()]
    moment = scenes[0].moment if scenes else count - 1
    for scene in scenes:
        scene.moment = moment
    titles = ["Path"] if len(scenes) < 2 else ["From above", "From the side"]
    return list(map(Scene.chart, scenes, titles)), frames, moment


def _places(plane: Plane, plan: Playback) -> list[Place]:
    """Regions that agree at every probe are one, as an obstacle that several agents avoid is."""
    regions, found = list(plane.regions(plan.demands)), dict[tuple[bytes, bool], Place]()
    x, y = plan.values(plane.points[0])[:, 0]
    known = plan.at(np.linspace(0, len(plan.t) - 1, len(PROBES)).astype(int))
    values: dict[Region, np.ndarray] = {}
    for point in plane.points:
        own = [region for region in regions if region.point == point]
        probes = dict(zip(point, (x + PROBES.real, y + PROBES.imag)))
        values |= dict(zip(own, evaluate([region.field for region in own], known | probes)))
    for region in sorted(regions, key=lambda region: region.demand.role != "reach"):
        demand = region.demand
        excused = demand.unless or demand.ended_by or region.optional
        kept = demand.role == "keep" and not excused and bool(plan.during(demand).all())
        place = found.setdefault((abs(values[region]).tobytes(), kept), Place(region, kept, set()))
        if demand.role == place.region.demand.role:
            place.points.add(region.point)
    return list(found.values())


class Scene:
    """`moment` is the frame of the closest approach to a moving obstacle, if there is one."""

    def __init__(self, plane: Plane, places: list[Place], plans: list[Playback], frames: np.ndarray) -> None:
        self.plane, self.places, self.plans, self.plan, self.frames = plane, places, plans, plans[0], frames
        self.coordinates = [coordinate for point in plane.points for coordinate in point]
        self.paths = [plan.values(self.coordinates).reshape(len(plane.points), 2, -1).mT for plan in plans]
        self.known, self.moment = self.plan.at(frames[:, None, None]), len(frames) - 1
        chains = [joints for point in plane.points if len(joints := skeleton(point)) > 1]
        self.limbs = [self.plan.values(sum(joints, ())).T.reshape(-1, len(joints), 2) for joints in chains]
        self.view = np.transpose([c.extent(row, pad=0.06) for row in self._survey().T])
        width, height = np.ptp(self.view, axis=0)
        self.aspect = float(np.clip(height / width, WIDEST, TALLEST))
        if 1 / 12 < height / width < 12:  # to scale, unless that leaves a sliver
            width = max(width, height / self.aspect)
            self.view = self.view.mean(axis=0) + np.outer([-0.5, 0.5], [width, width * self.aspect])

    def chart(self, title: str) -> c.Chart:
        fields = self.plan.fields
        names = [
            [fields[each].label if each in fields else "" for each in point] for point in self.plane.points
        ]
        xlabel, ylabel = names[0] if len(names) == 1 and all(names[0]) else ("", "")
        regions = sorted(filter(None, map(self._region, self.places)), key=lambda pair: pair[0])
        paths = self._paths([name.removesuffix("[0]") * (len(names) > 1) for name, _ in names])
        shapes = [*(shape for _, shape in regions), *paths, *self._labels()]
        instant = f", at t = {self.plan.t[self.frames[self.moment]]:.4g}" * any(s.frames for _, s in regions)
        x, y = map(tuple, self.view.T.tolist())
        return c.Chart(title, shapes, x, y, xlabel, ylabel, self.aspect, timed=False, instant=instant)

    def _field(self, place: Place) -> Field:
        def field(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            (values,) = evaluate([place.region.field], self.known | dict(zip(place.region.point, (x, y))))
            return np.fmax(np.minimum(place.side * values + 0 * (x + y), c.HUGE), -c.HUGE)

        return field

    def _outlines(self, place: Place, boxes: np.ndarray, fineness: float) -> list[np.ndarray]:
        crowded = fineness * min(1, 3 / np.sqrt(len(self.places)))
        affordable = np.sqrt(WORK / place.region.size / len(boxes))
        return outlines(self._field(place), boxes, max(24, int(min(crowded, affordable))))

    def _survey(self) -> np.ndarray:
        """Find each region. Returns the points to show: the paths, the goals, and what else is near."""
        seen = np.concatenate([paths.reshape(-1, 2) for paths in (*self.paths, *self.limbs)])
        seen, starts = seen[(abs(seen) < c.HUGE).all(axis=1)], np.nan_to_num(self.paths[0][:, 0])
        edges, reach, closest = [], np.ptp(starts, axis=0).max(), np.inf
        for place in self.places:
            path = self.paths[0][self.plane.points.index(place.region.point), self.frames]
            ways = to_edge(self._field(place), path)
            distances = np.fmin(np.hypot(*ways.T), np.inf)
            nearest, moving = int(distances.argmin()), bool(place.region.reads)
            edges.append((path + ways)[[nearest] if moving else distances <= 2 * np.median(distances)])
            reach = max(reach, distances[0] if distances[0] < c.HUGE else 0)
            if moving and place.kept and distances[nearest] < closest:
                closest, self.moment = distances[nearest], nearest
        if reach and any(plan.solution.status != "satisfied" for plan in self.plans):
            seen = seen[abs(seen - starts[0]).max(axis=1) <= 8 * reach]  # an attempt may have run away
        box = corners(np.r_[seen, starts])
        size = max(np.ptp(box, axis=0).max(), reach) or 1.0
        shown = [box]
        for place, edge in zip(self.places, edges):
            self._locate(place, box + [[-3 * size], [3 * size]])
            edge = edge[(abs(edge - edge.clip(*box)) <= 0.6 * size).all(axis=1)]
            if place.outline is not None:
                goal = place.side > 0 and place.region.demand.role == "reach"
                if goal or len(edge) and np.ptp(corners(place.outline), axis=0).max() < 2.5 * size:
                    edge = corners(place.outline)
            elif place.kept and self.plane.reads[place.region.field] == set(place.region.point):
                room = 0.3 * np.ptp(box, axis=0)
                edge = np.r_[edge - room, edge + room]  # both sides of a gap
            shown.append(edge)
        return np.concatenate(shown)

    def _locate(self, place: Place, window: np.ndarray) -> None:
        """Choose the side that does not run off to infinity, and trace it if it can be traced for good."""
        field = self._field(place)
        holds = sampled(field, window[None], 17)[2] >= 0
        border = (holds[:, ::16].mean() + holds[..., ::16].mean()) / 2
        place.side = -1 if border > (0.5 if place.region.demand.role in ("keep", "maybe") else 0.9) else 1
        if not place.region.reads:
            (box,) = zoomed(field, window[None])
            if (box[0] > window[0]).all() and (box[1] < window[1]).all():
                (outline,) = self._outlines(place, box[None], 240)
                place.outline = outline if len(outline) > 1 else None
        if place.kept and place.outline is None and not place.region.reads.intersection(self.coordinates):
            place.side = -1

    def _region(self, place: Place) -> tuple[int, c.Shape] | None:
        """With its layer."""
        region, role, several = place.region, place.region.demand.role, len(self.plans) > 1
        meaning = "keep out" if place.kept else "conditional" if place.side < 0 or role == "when" else "goal"
        meaning = "allowed" if meaning == "goal" and role != "reach" and region.optional else meaning
        style, colour = c.SOLID if place.kept else c.REGION, COLOURS[meaning]
        layer = 1 if place.kept else 0 if place.outline is None else 2 + (meaning == "goal")
        others = [index for index, point in enumerate(self.plane.points) if region.reads.intersection(point)]
        if others:
            if place.side > 0 or several:
                return None
            layer, style, colour, meaning = 2, c.HALO, c.colour(others[0]), ""
        elif (
            meaning == "goal"
            and len(place.points) == 1 < len(self.plane.points)
            and not (several or self.limbs)
        ):
            colour, meaning = c.colour(self.plane.points.index(region.point)), ""
        around = self.view + np.outer([-0.02, 0.02], np.ptp(self.view, axis=0))
        if place.outline is not None:
            clockwise = np.column_stack([around[[0, 0, 1, 1], 0], around[[0, 1, 1, 0], 1]])
            frames = [c.pieces([place.outline, *[clockwise] * (place.kept and place.side > 0)])]
        else:
            boxes = zoomed(self._field(place), around[None])
            frames = self._outlines(place, boxes, 24 if others else 64 if region.reads else 400)
        if max(map(len, frames)) < 2:
            return None
        moving = len(frames) > 1
        return layer, c.Shape(style, frames[self.moment * moving], colour, meaning, frames * moving)

    def _labels(self) -> Iterator[c.Shape]:
        """A name on or above each region, unless many share it or it would cover another."""
        names = {place: place.name for place in self.places}
        counts, taken = Counter(names.values()), list[tuple[np.ndarray, np.ndarray]]()
        letter = LETTER * np.ptp(self.view, axis=0) / [1, self.aspect]
        for place, name in names.items() if len(names) <= 30 else ():
            if place.outline is None or not name or counts[name] > 4 or place.kept and place.side > 0:
                continue
            name, box = c.shortened(name, 24), corners(place.outline)
            spot = np.array([box[:, 0].mean(), box[1, 1] + 1.3 * letter[1]])
            if place.side < 0 and np.ptp(box[:, 0]) > len(name) * letter[0]:
                spot = deepest(self._field(place), box)
            room, visible = letter * [len(name) / 2, 1], (spot == spot.clip(*self.view)).all()
            spot = spot.clip(self.view[0] + room, self.view[1] - room)
            if visible and all((abs(spot - at) > room + other).any() for at, other in taken):
                taken.append((spot, room))
                yield c.Shape(c.TEXT, spot[None], label=name)

    def _paths(self, names: list[str]) -> Iterator[c.Shape]:
        if self.limbs:
            poses = [c.pieces(limb[sample] for limb in self.limbs) for sample in self.frames]
            yield c.Shape(c.THIN, poses[0], c.GREY)
            yield c.Shape(c.LIMB, poses[self.moment], c.INK, frames=poses)
        stride, style = 1 + len(self.plan.t) // 1500, c.THIN if len(names) > 8 else c.LINE
        for plan, paths in zip(self.plans, self.paths):
            for index, (name, path) in enumerate(zip(names, paths)):
                colour, spots = plan.colour(index), list(path[self.frames, None])
                yield c.Shape(style, np.r_[path[::stride], path[-1:]], colour, plan.name or name)
                if plan.problem.integrator == "discrete" and len(path) <= 80:
                    yield c.Shape(c.SPECK, path, colour)
                yield c.Shape(c.DOT, path[:1], colour)
                yield c.Shape(c.SPECK, path[:1], c.WHITE)
                yield c.Shape(c.DOT, spots[self.moment], colour, frames=spots)
