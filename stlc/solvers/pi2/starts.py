"""Which track to learn from, and in what manner: successive halving (Jamieson and Talwalkar, 2016).

Many starts are judged by one rollout each. The better ones learn on a few knots. With each round fewer of
them go on, for longer, and under a stiffer penalty.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from stlc.codegen.emit import LANES
from stlc.solvers.auto.restarts import log_uniform
from stlc.solvers.pi2.following import Follower, Manner
from stlc.solvers.pi2.learner import Checkpoint, Learner
from stlc.solvers.pi2.loop import iterations
from stlc.solvers.pi2.means import BestMeans
from stlc.solvers.pi2.objective import PenalisedCost
from stlc.solvers.pi2.splines import SplineExplorer
from stlc.solvers.pi2.tracks import Track, routed, sampled

EFFORT = 0.008  # seconds of a typical core, for each of the mission's `iterations`
FEWEST_ITERATIONS = 4  # likewise, however much they cost
TRACK_EFFORT = 0.4  # for each source of tracks
PENALTIES = (1e4, 2e5, 5e6, 1e8)  # at the end of each round
ROUND_SHARES = (0.25, 0.2, 0.4, 0.15)  # of the iterations
SCREENING_PENALTIES = (1e2, 1e6)  # learning mends most near misses, but not all
PENALTY_RISE = 20  # within a round
FIRST_ITERATIONS = 40  # of each start
SURVIVORS = (1, 0.3, 0.1, 0)  # the share of the starts in each round, but two at least
FINER_ROUND = 2  # from which a start has twice the knots
MOST_PARAMETERS = 100  # knots times inputs, past which the covariance takes too long to learn
SPREADS = (0.03, 0.01)  # of a knot, in its input's size: at first, and on the finer knots
DISCRIMINATION = 6
AGREEING, SAME_VALUE = 5, 3e-3  # starts, and the share of the cost within which they must lie
PATIENCE, LEAST_GAIN = 30, 3e-4  # iterations, and one more for each parameter; a share of the cost
DEEP_SLIP = -0.02  # of a clause's size: a plan that fails by more between samples has jumped a wall


@dataclass(frozen=True, eq=False)
class Start:
    policy: Checkpoint
    scores: np.ndarray  # of its rollout, or of several under noise
    explorer: SplineExplorer | None = None
    jumps: bool = False


class Race:
    def __init__(self, learner: Learner, follower: Follower, means: BestMeans, settings: Any) -> None:
        self._learner, self._follower, self._means, self._settings = learner, follower, means, settings
        self._run = run = learner.run
        self._rng = np.random.default_rng([run.options.seed, 1])
        self._cost_unit = means.objective.cost_unit
        self._steps, inputs = run.problem.steps - run.instance.start, len(run.problem.u)
        self._most_knots = max(min(self._steps, MOST_PARAMETERS // inputs), min(self._steps, 5), 2)
        each = 3.6e-4 + self._steps * (2.4e-7 * (inputs + 1) + 2e-4 * bool(run.instance.plant))
        total = settings.iterations * max(EFFORT / each, FEWEST_ITERATIONS)
        self._iterations = int(min(total, 1e4))
        self._entries = max(int(ROUND_SHARES[0] * self._iterations) // FIRST_ITERATIONS, 2)

    def run(self, given: Track | None) -> float:
        """Leave the learner with the best policy, from a `given` track or any. Returns its last spread."""
        run, rng, entries = self._run, self._rng, self._entries
        routes, samples = routed(run, rng, TRACK_EFFORT), sampled(run, rng, TRACK_EFFORT)
        sources: list[Iterable[Track]] = [islice(routes, 2 * entries), islice(samples, 6 * entries)]
        if given:
            sources = [[given] * entries]
        groups = [[list(self._tried(track)) for track in tracks] for tracks in sources]
        self._rescale([start for group in groups for starts in group for start in starts], PENALTIES[0])
        mild, stiff = (partial(self._value, penalty) for penalty in SCREENING_PENALTIES)
        ranked = [
            sorted((min(starts, key=value) for starts in group), key=value)
            for value in (mild, stiff)
            for group in groups
        ]
        field = _in_turn(ranked)[: entries + 2]

        entered = len(field)
        for number, (share, effort, penalty) in enumerate(zip(SURVIVORS, ROUND_SHARES, PENALTIES)):
            field = field[: max(math.ceil(share * entered), 2)]
            if number == FINER_ROUND and self._iterations and not run.over:
                field += [self._followed_anew(field[0])]
            field = self._round(field, number, int(effort * self._iterations) // len(field))
            self._rescale(field, penalty)
        self._learner.restore(field[0].policy)
        return field[0].explorer.typical_spread if field[0].explorer else SPREADS[0]

    def _round(self, field: list[Start], number: int, count: int) -> list[Start]:
        """The best first. It ends early once several starts agree on the best value."""
        value, done = partial(self._value, PENALTIES[number]), []
        for start in field:
            done.append(self._learned(start, number, count))
            values = sorted(value(each) for each in done if not each.jumps)
            if len(values) > AGREEING and values[AGREEING - 1] < values[0] + SAME_VALUE:
                break
        # A start that stays a little short may be on a plateau, so those that meet their aims go on too.
        penalties = min(100 * PENALTIES[number], PENALTIES[-1]), PENALTIES[number]
        return _in_turn([sorted(done, key=partial(self._rank, penalty)) for penalty in penalties])

    def _rank(self, penalty: float, start: Start) -> tuple[bool, float]:
        return start.jumps, self._value(penalty, start)

    def _objective(self) -> PenalisedCost:
        return replace(self._means.objective, cost_unit=self._cost_unit)

    def _value(self, penalty: float, start: Start) -> float:
        return float(self._objective()(start.scores, penalty).mean())

    def _rescale(self, field: list[Start], penalty: float) -> None:
        """Count the cost in units of the best one's, which may be far under that of random rollouts."""
        best = min(field, key=partial(self._value, penalty))
        worth = np.nan_to_num(np.abs(self._objective().worth(best.scores)).mean(), posinf=0)
        self._cost_unit = max(worth, 0.01 * self._means.objective.cost_unit)

    def _tried(self, track: Track) -> Iterator[Start]:
        """A route is tried in several manners, and with its corners more or less rounded."""
        rng, rollouts, is_route = self._rng, self._learner.rollouts, track.inputs is None
        for _ in range(4 if is_route else 1):
            manner = Manner.draw(
                rng, softest=0.9, stiffest=0 if is_route else 0.2, has_tubes=bool(rollouts.tubes)
            )
            rounding = self._steps * log_uniform(rng, 0.005, 0.12)
            self._follower.follow(
                track.smoothed(self._run.instance.start, rounding) if is_route else track, manner
            )
            yield self._judged()
            if self._run.over:
                return

    def _followed_anew(self, start: Start) -> Start:
        """The same rollout under other feedback, which may let it learn what it could not."""
        learner = self._learner
        learner.restore(start.policy)
        learner.roll_mean()
        track = Track(np.nan_to_num(learner.mean_states), inputs=learner.mean_inputs)
        manner = Manner.draw(self._rng, stiffest=0.3, softest=0.8, has_tubes=bool(learner.rollouts.tubes))
        self._follower.follow(track, manner)
        knots = start.explorer.knots if start.explorer else 0
        explorer = SplineExplorer(learner, min(max(knots, 20), self._most_knots), SPREADS[0], self._rng)
        return replace(self._judged(), explorer=explorer)

    def _judged(self) -> Start:
        """The learner's policy as it is now."""
        learner, problem = self._learner, self._run.problem
        scores = learner.roll_mean()
        self._means.see(scores)
        if any(problem.noise):
            scores = learner.roll_with(np.zeros((4, len(problem.u), problem.steps + 1, LANES.width)))
        return Start(learner.checkpoint(), scores)

    def _learned(self, start: Start, number: int, count: int) -> Start:
        """After so many iterations of a round."""
        learner, penalty = self._learner, PENALTIES[number]
        if not count or self._run.over:
            return start
        learner.restore(start.policy)
        explorer = self._explorer(start, number)
        ends = penalty / PENALTY_RISE if number <= FINER_ROUND else penalty, penalty
        settings = replace(self._settings, iterations=count, penalty=ends, discrimination=DISCRIMINATION)
        best, is_noisy = start, any(self._run.problem.noise)
        least, idle = self._value(penalty, start), 0
        for mean in iterations(learner, self._objective, settings, explorer):
            if number == len(PENALTIES) - 1:
                self._means.see(mean)
            value = self._objective()(mean, penalty)[0]
            # The mean meets no noise, so under noise a better score may only mean less room.
            if is_noisy or value < self._value(penalty, best):
                best = Start(learner.checkpoint(), mean)
            least, idle = (value, 0) if value < least - LEAST_GAIN else (least, idle + 1)
            if idle > PATIENCE + explorer.size and explorer.typical_spread < SPREADS[1] and not is_noisy:
                break
        if best is start:
            explorer.spread *= 0.3
        learner.restore(best.policy)
        return replace(self._judged(), explorer=explorer, jumps=self._jumps())

    def _explorer(self, start: Start, number: int) -> SplineExplorer:
        if start.explorer is None:
            knots = min(int(log_uniform(self._rng, 6, 24)), self._most_knots)
            return SplineExplorer(self._learner, knots, SPREADS[0], self._rng)
        knots = min(2 * start.explorer.knots - 1, self._most_knots)
        if number == FINER_ROUND and knots > 1.4 * start.explorer.knots:
            return SplineExplorer(self._learner, knots, SPREADS[1], self._rng)
        return start.explorer

    def _jumps(self) -> bool:
        """Whether the mean's last rollout jumps a wall between samples, which its scores do not show."""
        if not self._run.instance.between_samples:
            return False
        return any(slip.value < DEEP_SLIP for slip in self._run.confirm(self._learner.mean_inputs.T).slips)


def _in_turn(rankings: list[list[Start]]) -> list[Start]:
    """The first of each, then the second of each, and so on, with no start twice."""
    return list(dict.fromkeys(start for places in zip_longest(*rankings) for start in places if start))
