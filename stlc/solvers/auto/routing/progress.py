"""The visits that are still to make: each with its places, its window, and the responses that it sets off."""

import numpy as np

from stlc.planning.instance import Instance
from stlc.runtime import clause_values
from stlc.solvers.auto.routing.places import Atlas
from stlc.solvers.auto.routing.visits import Agenda, Option, Response, Visit


def open_visits(instance: Instance, atlas: Atlas, agenda: Agenda) -> list[Visit]:
    """A visit that has no place is left to refinement."""
    clocks = [visit for visit in agenda.visits if not visit.options and visit.earliest > instance.start]
    known, triggers = len(agenda.visits), [visit for visit in agenda.visits if visit.options]
    _place(instance, atlas, triggers)
    for response in agenda.responses:
        for visit in triggers:
            if visit.options and _sets_off(atlas, visit.options[0], response):
                agenda.respond(response, visit)
    _place(instance, atlas, agenda.visits[known:])
    visits = [visit for visit in agenda.visits if visit.options]
    return (_after_history(instance, atlas, visits) if instance.start else visits) + clocks


def _place(instance: Instance, atlas: Atlas, visits: list[Visit]) -> None:
    problem = instance.problem
    for visit in visits:
        _heed_guards(instance, visit)
        visit.middle = (visit.earliest + min(visit.latest, problem.steps)) / 2 * problem.dt
    atlas.locate({option.region: visit.middle for visit in visits for option in visit.options})
    for visit in visits:
        visit.options = [option for option in visit.options if option.region in atlas.places]


def _sets_off(atlas: Atlas, option: Option, response: Response) -> bool:
    if (atlas.space.bodies.owners[list(response.calm)] != option.body).any():
        return False
    return bool((atlas.space.values(response.calm, atlas.places[option.region].point[None]) < 0).all())


def _heed_guards(instance: Instance, visit: Visit) -> None:
    """Comparisons of time and signals narrow a visit's window to the last stretch in which they hold."""
    guards, table, nodes = visit.options[0].guards, instance.model.clauses, instance.mesh.first
    if not guards:
        return
    items = table.items(np.repeat(guards, len(nodes)), np.tile(nodes, len(guards)), keep=False)
    clause_values.evaluate(table.table(instance.scalars.copy()), items, instance.known_path)
    samples = np.flatnonzero((items.values.reshape(len(guards), -1) >= 0).all(axis=0))
    samples = samples[(samples >= visit.earliest) & (samples <= visit.latest)]
    if len(samples):
        stretch = np.split(samples, np.flatnonzero(np.diff(samples) > 1) + 1)[-1]
        visit.earliest, visit.latest = float(stretch[0]), float(stretch[-1])


def _after_history(instance: Instance, atlas: Atlas, visits: list[Visit]) -> list[Visit]:
    """Less those that the history has made. Their followers count their lags from then."""
    made: dict[Visit | None, int] = {}
    for visit in visits:
        if visit.parent in made:
            visit.earliest = max(visit.earliest, made[visit.parent] + visit.lags[0])
            visit.latest = min(visit.latest, made[visit.parent] + visit.lags[1])
            visit.parent = None
        if visit.parent is None:
            samples = np.concatenate([_made_at(instance, atlas, option) for option in visit.options])
            samples = samples[(samples >= visit.earliest) & (samples <= visit.latest)]
            if len(samples):
                made[visit] = int(samples.max())
    return [visit for visit in visits if visit not in made and visit.latest >= instance.start]


def _made_at(instance: Instance, atlas: Atlas, option: Option) -> np.ndarray:
    """The samples of the history from which the body dwelt in the option's region for long enough."""
    samples = instance.start + 1
    if option.dwell >= samples:
        return np.zeros(0, np.int64)
    track = instance.known[list(atlas.space.bodies[option.body].columns), :samples].T
    inside = atlas.space.inside(option.region, track, instance.problem.times[:samples])
    length = int(option.dwell) + 1
    return np.flatnonzero(np.convolve(inside, np.ones(length), "valid") == length)
