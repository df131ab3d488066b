"""The map: paths among the regions of a plane."""

from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

import stlc.codegen.lookups  # noqa: F401  (a grid of lookups then runs as machine code)
from stlc.ir.calculus import jacobian
from stlc.ir.expr import ONE, ZERO, Expr, evaluate, walk
from stlc.ir.fields.outline import OccupancyMap
from stlc.report import charts as c
from stlc.report.contours import Field, corners, deepest, outlines, sampled, to_edge, zoomed
from stlc.report.occupancy import occupied_rings
from stlc.report.places import FAILS, HOLDS, Place, distinct_places
from stlc.report.plane import Plane
from stlc.report.playback import Playback
from stlc.report.points import planes, skeleton

WIDEST, TALLEST = 0.4, 0.85  # a map's height over its width
LETTER = 0.014  # a label's letter, as a share of the map's width
COLOURS = {"keep out": c.GREY, "allowed": c.SKY, "conditional": c.AMBER, "goal": c.GREEN}
WORK = 3e7  # nodes times grid points, for one region
OUTLINES = 1600  # that moving regions may have between them, over all frames
FEWEST_FRAMES, MOST_FRAMES = 9, 201
MOST_LABELLED = 30  # places; a map with more has no labels


class SceneLayer(IntEnum):
    """Regions are drawn in this order."""

    BACKGROUND = 0
    OBSTACLES = 1
    OUTLINED = 2
    GOALS = 3


class _Look(NamedTuple):
    layer: SceneLayer
    style: c.Style
    colour: str
    meaning: str  # for the legend


def maps(plans: list[Playback]) -> tuple[list[c.Chart], np.ndarray, int]:
    """The charts, the samples that the slider stops at, and the stop to show."""
    plan = plans[0]
    views = {plane: distinct_places(plane, plan) for plane in planes(plan.problem, plan.demands)}
    moving = [place for places in views.values() for place in places if place.moves]
    cost_of_a_frame = sum(1 + place.region.size // 60 for place in moving)
    affordable = int(np.clip(OUTLINES / max(cost_of_a_frame, 1), FEWEST_FRAMES, MOST_FRAMES))
    frames = np.linspace(0, len(plan.t) - 1, min(len(plan.t), affordable)).round().astype(int)
    scenes = [Scene(plane, places, plans, frames) for plane, places in views.items()]
    moment = scenes[0].moment if scenes else len(frames) - 1
    for scene in scenes:
        scene.moment = moment
    titles = ["Path"] if len(scenes) < 2 else ["From above", "From the side"]
    return list(map(Scene.chart, scenes, titles)), frames, moment


class Scene:
    """`moment` is the frame of the closest approach to a moving obstacle, if there is one."""

    def __init__(self, plane: Plane, places: list[Place], plans: list[Playback], frames: np.ndarray) -> None:
        self.plane = plane
        self.places = places
        self.plans = plans
        self.plan = plans[0]
        self.frames = frames
        self.moment = len(frames) - 1
        self.known = self.plan.at(frames[:, None, None])
        self.coordinates = [coordinate for point in plane.points for coordinate in point]
        # Each plan's, indexed [point, sample, x or y].
        self.paths = [plan.values(self.coordinates).reshape(len(plane.points), 2, -1).mT for plan in plans]
        self.limbs = [
            self.plan.values(sum(joints, ())).T.reshape(-1, len(joints), 2)
            for joints in map(skeleton, plane.points)
            if len(joints) > 1
        ]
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
        path_names = [x_name.removesuffix("[0]") for x_name, _ in names] if len(names) > 1 else [""]
        layered = sorted(filter(None, map(self._region, self.places)), key=lambda pair: pair[0])
        regions = [shape for _, shape in layered]
        shapes = [*regions, *self._occupied(), *self._paths(path_names), *self._labels()]
        instant = ""
        if any(region.frames for region in regions):
            instant = f", at t = {self.plan.t[self.frames[self.moment]]:.4g}"
        x, y = map(tuple, self.view.T.tolist())
        return c.Chart(title, shapes, x, y, xlabel, ylabel, self.aspect, timed=False, instant=instant)

    def _field(self, place: Place) -> Field:
        """At least zero on the shaded side, and finite."""

        def field(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            (values,) = evaluate([place.region.field], self.known | dict(zip(place.region.point, (x, y))))
            on_the_grid = place.side * values + 0 * (x + y)  # a field need not read both coordinates
            return np.fmax(np.minimum(on_the_grid, c.HUGE), -c.HUGE)

        return field

    def _outlines(self, place: Place, boxes: np.ndarray, grid_size: float) -> list[np.ndarray]:
        """On a coarser grid than asked for where the map is crowded, or the field costly."""
        crowded = grid_size * min(1, 3 / np.sqrt(len(self.places)))
        affordable = np.sqrt(WORK / place.region.size / len(boxes))
        return outlines(self._field(place), boxes, max(24, int(min(crowded, affordable))))

    def _survey(self) -> np.ndarray:
        """Find each region. Returns the points to show: the paths, the goals, and what else is near."""
        seen = np.concatenate([paths.reshape(-1, 2) for paths in (*self.paths, *self.limbs)])
        seen = seen[(abs(seen) < c.HUGE).all(axis=1)]
        starts = np.nan_to_num(self.paths[0][:, 0])
        edges, farthest_edge = self._nearby_edges()
        length_scale = max(np.ptp(starts, axis=0).max(), farthest_edge)
        if length_scale and any(plan.solution.status != "satisfied" for plan in self.plans):
            seen = seen[abs(seen - starts[0]).max(axis=1) <= 8 * length_scale]  # an attempt may have diverged
        box = corners(np.r_[seen, starts])
        size = max(np.ptp(box, axis=0).max(), length_scale) or 1.0
        shown = [box]
        for place, edge in zip(self.places, edges):
            self._locate(place, box + [[-3 * size], [3 * size]])
            shown.append(self._worth_showing(place, edge, box, size))
        return np.concatenate(shown)

    def _nearby_edges(self) -> tuple[list[np.ndarray], float]:
        """Points of each place's boundary near the path, and the greatest distance of any from the start.

        This also finds the `moment`.
        """
        edges = []
        farthest = 0.0
        closest_approach = np.inf
        for place in self.places:
            path = self.paths[0][self.plane.points.index(place.region.point), self.frames]
            steps = to_edge(self._field(place), path)
            distances = np.fmin(np.hypot(*steps.T), np.inf)
            nearest = int(distances.argmin())
            near = [nearest] if place.moves else distances <= 2 * np.median(distances)
            edges.append((path + steps)[near])
            if distances[0] < c.HUGE:
                farthest = max(farthest, distances[0])
            if place.moves and place.kept and distances[nearest] < closest_approach:
                closest_approach = distances[nearest]
                self.moment = nearest
        return edges, farthest

    def _worth_showing(self, place: Place, edge: np.ndarray, box: np.ndarray, size: float) -> np.ndarray:
        """The points of a place that the view should hold, besides the `box` around the paths."""
        edge = edge[(abs(edge - edge.clip(*box)) <= 0.6 * size).all(axis=1)]
        if place.outline is not None:
            whole = corners(place.outline)
            is_goal = place.side == HOLDS and place.region.demand.role == "reach"
            is_near_and_small = len(edge) > 0 and np.ptp(whole, axis=0).max() < 2.5 * size
            return whole if is_goal or is_near_and_small else edge
        if place.kept and self.plane.reads[place.region.field] == set(place.region.point):
            room = 0.3 * np.ptp(box, axis=0)
            return np.r_[edge - room, edge + room]  # both sides of a gap
        return edge

    def _locate(self, place: Place, window: np.ndarray) -> None:
        """Shade the side that is bounded. If it does not move, trace its outline once for all frames."""
        field = self._field(place)
        holds = sampled(field, window[None], 17)[2] >= 0
        share_of_border = (holds[:, ::16].mean() + holds[..., ::16].mean()) / 2
        threshold = 0.5 if place.region.demand.role in ("keep", "maybe") else 0.9
        place.side = FAILS if share_of_border > threshold else HOLDS
        if not place.moves:
            (box,) = zoomed(field, window[None])
            if (box[0] > window[0]).all() and (box[1] < window[1]).all():
                (outline,) = self._outlines(place, box[None], 240)
                place.outline = outline if len(outline) > 1 else None
        if place.kept and place.outline is None and not place.region.reads.intersection(self.coordinates):
            place.side = FAILS

    def _region(self, place: Place) -> tuple[SceneLayer, c.Shape] | None:
        points = self.plane.points
        followed = [index for index, point in enumerate(points) if place.region.reads.intersection(point)]
        if followed and (place.side == HOLDS or len(self.plans) > 1):
            return None
        # A region that follows another agent is a halo in that agent's colour.
        look = (
            _Look(SceneLayer.OUTLINED, c.HALO, c.colour(followed[0]), "") if followed else self._look(place)
        )

        around = self.view + np.outer([-0.02, 0.02], np.ptp(self.view, axis=0))
        if place.outline is None:
            grid_size = 24 if followed else 64 if place.moves else 400
            frames = self._outlines(place, zoomed(self._field(place), around[None]), grid_size)
        elif place.is_fence:  # a ring the other way round the view shades the outside instead
            clockwise = np.column_stack([around[[0, 0, 1, 1], 0], around[[0, 1, 1, 0], 1]])
            frames = [c.pieces([place.outline, clockwise])]
        else:
            frames = [c.pieces([place.outline])]
        if max(map(len, frames)) < 2:
            return None
        if len(frames) == 1:
            return look.layer, c.Shape(look.style, frames[0], look.colour, look.meaning)
        return look.layer, c.Shape(look.style, frames[self.moment], look.colour, look.meaning, frames)

    def _occupied(self) -> Iterator[c.Shape]:
        """The cells of each map that a place reads. The place itself shows the clearance around them."""
        nodes = walk(place.region.field for place in self.places)
        lookups = [expr.args for expr in nodes if expr.op == "distance"]
        fields = dict.fromkeys(data.data for data, *at in lookups if self._lies_in_plane(at))
        for grid in (field for field in fields if isinstance(field, OccupancyMap)):
            if len(cells := occupied_rings(grid, self.view)):
                yield c.Shape(c.BAR, cells, c.GREY, "occupied")

    def _lies_in_plane(self, at: list[Expr]) -> bool:
        """Whether it is one of the plane's points, or moves with one as the corner of a body does."""
        reads = self.plane.reads
        return any(
            jacobian(at, point) == [[ONE, ZERO], [ZERO, ONE]]
            and (tuple(at) == point or len(reads[at[0]]) > 1)
            for point in self.plane.points
        )

    def _look(self, place: Place) -> _Look:
        region = place.region
        if place.kept:
            return _Look(SceneLayer.OBSTACLES, c.SOLID, COLOURS["keep out"], "keep out")
        if place.side == FAILS or region.demand.role == "when":
            meaning = "conditional"
        elif region.optional and region.demand.role != "reach":
            meaning = "allowed"
        else:
            meaning = "goal"
        layer = SceneLayer.GOALS if meaning == "goal" else SceneLayer.OUTLINED
        if place.outline is None:
            layer = SceneLayer.BACKGROUND
        is_one_agents = len(place.points) == 1 and len(self.plane.points) > 1 and not self.limbs
        if meaning == "goal" and is_one_agents and len(self.plans) == 1:
            return _Look(layer, c.REGION, c.colour(self.plane.points.index(region.point)), "")
        return _Look(layer, c.REGION, COLOURS[meaning], meaning)

    def _labels(self) -> Iterator[c.Shape]:
        """A name on or above each region, unless many share it or it would cover another."""
        if len(self.places) > MOST_LABELLED:
            return
        counts = Counter(place.name for place in self.places)
        letter = LETTER * np.ptp(self.view, axis=0) / [1, self.aspect]
        taken: list[tuple[np.ndarray, np.ndarray]] = []  # each label's centre and half size
        for place in self.places:
            if place.outline is None or not place.name or counts[place.name] > 4 or place.is_fence:
                continue
            name = c.shortened(place.name, 24)
            box = corners(place.outline)
            if place.side == FAILS and np.ptp(box[:, 0]) > len(name) * letter[0]:
                centre = deepest(self._field(place), box)
            else:
                centre = np.array([box[:, 0].mean(), box[1, 1] + 1.3 * letter[1]])
            if not (centre == centre.clip(*self.view)).all():
                continue
            half_size = letter * [len(name) / 2, 1]
            centre = centre.clip(self.view[0] + half_size, self.view[1] - half_size)
            if all((abs(centre - other) > half_size + other_size).any() for other, other_size in taken):
                taken.append((centre, half_size))
                yield c.Shape(c.TEXT, centre[None], label=name)

    def _paths(self, names: list[str]) -> Iterator[c.Shape]:
        if self.limbs:
            poses = [c.pieces(limb[sample] for limb in self.limbs) for sample in self.frames]
            yield c.Shape(c.THIN, poses[0], c.GREY)
            yield c.Shape(c.LIMB, poses[self.moment], c.INK, frames=poses)
        stride = 1 + len(self.plan.t) // 1500
        style = c.THIN if len(names) > 8 else c.LINE
        for plan, paths in zip(self.plans, self.paths):
            for index, (name, path) in enumerate(zip(names, paths)):
                colour = plan.colour(index)
                yield c.Shape(style, np.r_[path[::stride], path[-1:]], colour, plan.name or name)
                if plan.problem.integrator == "discrete" and len(path) <= 80:
                    yield c.Shape(c.SPECK, path, colour)
                # A ring marks the start, and a dot moves with the slider.
                yield c.Shape(c.DOT, path[:1], colour)
                yield c.Shape(c.SPECK, path[:1], c.WHITE)
                positions = list(path[self.frames, None])
                yield c.Shape(c.DOT, positions[self.moment], colour, frames=positions)
