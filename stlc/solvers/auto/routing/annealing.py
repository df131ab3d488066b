"""Who makes which visits, and in what order: a vehicle routing problem, by ruin and recreate.

Each iteration removes some visits that lie near each other, and puts each back where it costs least, now
and then overlooking a position (Christiaens and Vanden Berghe, 2020). Simulated annealing accepts the result.
Routing libraries have no keys, lags between visits or least makespan, which are what missions ask for.
"""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import inlined, inner, loop, uniform
from stlc.codegen.signatures import Floats1, Floats2, Floats3, Ints1, Ints2, Ints3

EARLIEST, LATEST, LEAST_LAG, MOST_LAG, WEIGHT, ENDS = range(6)  # of `Routing.visits`
PARENT, FIRST_OPTION, END_OPTION = range(3)  # of `Routing.links`
BODY, PLACE, VISIT = range(3)  # of `Routing.options`
COST, END = range(2)  # of `Routes.totals`
LATENESS = 20.0  # the cost of a step too late, against a step of time or travel
BLINK = 0.02  # the chance of overlooking a position
MOST_REMOVED = 14  # visits in an iteration
SCATTERED = 0.2  # the chance that they are any visits, and not neighbours
HOTTEST, COOLEST = 0.3, 0.005  # temperatures, as shares of the cost for each visit
SHORT = 8  # visits on a route, up to which every position is tried
NOTHING = -1


class Routing(NamedTuple):
    """The problem. Times count in steps, and a body's first place has its number."""

    visits: Floats2  # WEIGHT is that of its time in the cost; ENDS is 1 if it counts for the makespan
    links: Ints2
    options: Ints2
    dwells: Floats1  # by option
    legs: Floats3  # [place, place, way]: the steps that each way takes, least first
    needs: Ints3  # likewise: the doors on it
    keys: Ints1  # by door: the visit that opens it, or NOTHING
    openings: Floats1  # by door: when it opens by the clock
    points: Floats2  # of the places, in steps
    near: Ints2  # by visit: all visits, nearest first
    start: float
    horizon: float
    makespan: float  # its weight
    effort: float  # the weight of (length / available time) to the `power`, times that time
    power: float
    turning: float  # the length that a reversal adds, as a share of the two legs'
    is_plain: bool  # it has no keys, lags or windows, so a long detour cannot pay
    passes: int  # over the bodies, until the times of those that wait for each other settle


class Routes(NamedTuple):
    """A solution."""

    options: Ints2  # [body, position]
    lengths: Ints1  # by body: how many
    bodies: Ints1  # by visit: who makes it, or NOTHING
    times: Floats1  # by visit
    ways: Ints1  # by visit: which way leads to it
    totals: Floats2  # by body
    passed: Floats2  # scratch, by visit: its time and the waiting so far, or NaN


def no_routes(bodies: int, visits: int) -> Routes:
    return Routes(
        options=np.zeros((bodies, visits + 1), np.int64),
        lengths=np.zeros(bodies, np.int64),
        bodies=np.full(visits, NOTHING),
        times=np.zeros(visits),
        ways=np.zeros(visits, np.int64),
        totals=np.zeros((bodies, 2)),
        passed=np.full((visits, 2), np.nan),
    )


@inlined
def _quickest_way(
    routing: Routing, routes: Routes, body: int, here: int, option: int, time: float
) -> tuple[int, float, float]:
    """The way, its steps, and when its doors are open. A door whose key comes later costs a horizon."""
    visit, there = routing.options[option, VISIT], routing.options[option, PLACE]
    best, least, departure = 0, 100 * routing.horizon, time
    for way in range(routing.legs.shape[2]):
        steps, needs, ready = routing.legs[here, there, way], routing.needs[here, there, way], time
        for door in range(len(routing.keys) if needs else 0):
            key = routing.keys[door]
            if not needs >> door & 1:
                continue
            if key == NOTHING:
                ready = max(ready, routing.openings[door])
            elif key != visit and routes.bodies[key] != NOTHING:
                if routes.bodies[key] != body:
                    ready = max(ready, routes.times[key])
                elif not routes.passed[key, 0] >= 0:
                    steps += routing.horizon
        if ready + steps < departure + least:
            best, least, departure = way, steps, ready
    return best, least, departure


@inner
def _drive(routing: Routing, routes: Routes, body: int, at: int, extra: int) -> float:
    """The change in the total cost, if a body drives as early as it can with the option `extra` put in `at`.

    With no extra option, its times and totals are brought up to date.
    """
    visits, passed, points = routing.visits, routes.passed, routing.points
    count = routes.lengths[body] + (extra != NOTHING)
    time, here, before = routing.start, body, NOTHING
    length = waited = dwelt = late = cost = last_leg = end = 0.0
    for position in range(count):
        option = extra if position == at else routes.options[body, position - (0 <= at < position)]
        visit, there = routing.options[option, VISIT], routing.options[option, PLACE]
        way, leg, departure = _quickest_way(routing, routes, body, here, option, time)
        arrival = max(departure + leg, visits[visit, EARLIEST])
        parent = routing.links[visit, PARENT]
        if parent != NOTHING and routes.bodies[parent] != NOTHING:
            if routes.bodies[parent] != body:
                arrival = max(arrival, routes.times[parent] + visits[visit, LEAST_LAG])
            elif passed[parent, 0] >= 0:
                arrival = max(arrival, passed[parent, 0] + visits[visit, LEAST_LAG])
                # Waiting since the parent could have been done before it, as far as its deadline allows.
                slack = max(visits[parent, LATEST] - passed[parent, 0], 0.0)
                lag = arrival - passed[parent, 0]
                lag -= min(waited + arrival - time - leg - passed[parent, 1], slack)
                late += max(lag - visits[visit, MOST_LAG], 0.0)
            else:
                late += routing.horizon
        waited += arrival - time - leg
        late += max(arrival - visits[visit, LATEST], 0.0)
        cost += visits[visit, WEIGHT] * arrival
        end = max(end, visits[visit, ENDS] * arrival)
        passed[visit, 0], passed[visit, 1] = arrival, waited
        if extra == NOTHING:
            routes.times[visit], routes.ways[visit] = arrival, way

        length += leg
        if routing.turning and before != NOTHING and leg > 0:
            product = old_square = new_square = 0.0
            for axis in range(points.shape[1]):
                old, new = points[here, axis] - points[before, axis], points[there, axis] - points[here, axis]
                product, old_square, new_square = (
                    product + old * new,
                    old_square + old * old,
                    new_square + new * new,
                )
            cosine = product / np.sqrt(old_square * new_square + 1e-300)
            length += routing.turning * (leg + last_leg) * (1 - cosine) / 2
        if leg > 0:
            before, last_leg = here, leg
        here = there
        if routing.dwells[option] < np.inf:
            time, dwelt = arrival + routing.dwells[option], dwelt + routing.dwells[option]
        else:
            time = max(arrival, routing.horizon)

    for position in range(count):
        option = routes.options[body, position] if position < routes.lengths[body] else extra
        passed[routing.options[option, VISIT], 0] = np.nan
    available = max(routing.horizon - routing.start - dwelt, 1.0)
    cost += LATENESS * late + routing.effort * (length / available) ** routing.power * available
    others_end = 0.0
    for other in range(len(routes.lengths) if routing.makespan else 0):
        if other != body:
            others_end = max(others_end, routes.totals[other, END])
    change = cost - routes.totals[body, COST]
    change += routing.makespan * (max(end, others_end) - max(routes.totals[body, END], others_end))
    if extra == NOTHING:
        routes.totals[body, COST], routes.totals[body, END] = cost, end
    return change


@inner
def _detour(routing: Routing, routes: Routes, option: int, at: int) -> float:
    """The extra steps of putting an option in before position `at`."""
    body, place = routing.options[option, BODY], routing.options[option, PLACE]
    here = routing.options[routes.options[body, at - 1], PLACE] if at else body
    there = routing.options[routes.options[body, at], PLACE]
    return routing.legs[here, place, 0] + routing.legs[place, there, 0] - routing.legs[here, there, 0]


@inner
def _copy(source: Routes, target: Routes) -> None:
    for body in range(len(source.lengths)):
        target.lengths[body] = source.lengths[body]
        for column in range(2):
            target.totals[body, column] = source.totals[body, column]
        for position in range(source.lengths[body]):
            target.options[body, position] = source.options[body, position]
    for visit in range(len(source.bodies)):
        target.bodies[visit], target.times[visit] = source.bodies[visit], source.times[visit]
        target.ways[visit] = source.ways[visit]


@inner
def _close_gaps(routing: Routing, routes: Routes, body: int) -> bool:
    """Take the visits that nobody makes off a body's route. Returns whether there were any."""
    kept, count = 0, routes.lengths[body]
    for position in range(count):
        option = routes.options[body, kept] = routes.options[body, position]
        kept += routes.bodies[routing.options[option, VISIT]] != NOTHING
    routes.lengths[body] = kept
    return kept < count


@loop
def anneal(
    routing: Routing,
    solutions: tuple[Routes, Routes, Routes],
    removed: Ints1,
    iterations: int,
    rng: tuple[int, int],
) -> float:
    """From three empty solutions, with every visit `removed`. Returns the cost of the first, the best.

    `rng` is `jit.stream_of` a generator.
    """
    best, current, trial = solutions
    visits, bodies = len(removed), len(trial.lengths)
    nothing = int(np.int64(NOTHING))  # numba would compile a callee again for a literal
    least_cost = current_cost = np.inf
    count = visits
    for iteration in range(iterations + 1):
        # Ruin.
        if iteration:
            _copy(current, trial)
            count = 1 + int(uniform(rng) * min(visits, MOST_REMOVED))
            centre, is_scattered = int(uniform(rng) * visits), uniform(rng) < SCATTERED
            for index in range(count):
                removed[index] = int(uniform(rng) * visits) if is_scattered else routing.near[centre, index]
                trial.bodies[removed[index]] = NOTHING
            for body in range(bodies):
                if _close_gaps(routing, trial, body):
                    _drive(routing, trial, body, nothing, nothing)

        # Recreate, in a random order.
        for index in range(count):
            other = index + int(uniform(rng) * (count - index))
            visit, removed[other] = removed[other], removed[index]
            if trial.bodies[visit] != NOTHING:
                continue
            least_change, chosen, chosen_at = np.inf, nothing, nothing
            for option in range(routing.links[visit, FIRST_OPTION], routing.links[visit, END_OPTION]):
                body = trial.bodies[visit] = routing.options[option, BODY]
                length, shortest, shortest_at = trial.lengths[body], np.inf, nothing
                for at in range(length if routing.is_plain and length > SHORT else 0):
                    detour = _detour(routing, trial, option, at)
                    if detour < shortest and uniform(rng) > BLINK:
                        shortest, shortest_at = detour, at
                for at in range(length + 1):
                    if shortest_at != NOTHING and at != shortest_at and at < length - 1:
                        continue
                    if chosen == NOTHING or uniform(rng) > BLINK:
                        change = _drive(routing, trial, body, at, option)
                        if chosen == NOTHING or change < least_change:
                            least_change, chosen, chosen_at = change, option, at
            body = trial.bodies[visit] = routing.options[chosen, BODY]
            for at in range(trial.lengths[body], chosen_at, -1):
                trial.options[body, at] = trial.options[body, at - 1]
            trial.options[body, chosen_at] = chosen
            trial.lengths[body] += 1
            _drive(routing, trial, body, nothing, nothing)

        # Bodies whose times still grow after the last pass wait for each other in a circle.
        change = cost = end = 0.0
        for _ in range(routing.passes):
            change = 0.0
            for body in range(bodies):
                change += abs(_drive(routing, trial, body, nothing, nothing))
        for body in range(bodies):
            cost, end = cost + trial.totals[body, COST], max(end, trial.totals[body, END])
        cost += routing.makespan * end + (LATENESS * routing.horizon if change > 1e-9 else 0.0)

        cooling = HOTTEST * (COOLEST / HOTTEST) ** (iteration / (iterations + 1))
        temperature = cooling * min(least_cost, cost) / visits
        if cost < current_cost - temperature * np.log(uniform(rng) + 1e-300):
            current_cost = cost
            _copy(trial, current)
        if cost < least_cost:
            least_cost = cost
            _copy(trial, best)
    return least_cost
