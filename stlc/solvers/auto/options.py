"""The numbers that steer `auto`. They are the same for every mission; an ablation passes other values.

*Effort* is work counted in seconds of a typical core, and never read from a clock. So a seed gives one
plan on any machine, under any load and on any number of threads. A *size* is a scale from `planning.scales`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """How one refinement runs. Gaps are shares of the cost by which the barrier may raise it."""

    first_gap: float
    last_gap: float
    penalty: float  # at first, in costs for a violation of one size, squared
    rounds: int = 30  # of the outer loop
    iterations: int = 12  # of the inner loop, in a round
    stalls: int = 3  # rounds in a row that may leave the violation much as it was
    hold: bool = False  # keep the witnesses until they are met, in place of following the path as it moves
    firm: bool = False  # never step through a wall
    ease: float = 1.0  # the share of the penalty that eased clauses start with
    hardening: float = 4.0  # by which that grows in each round
    conjugations: int = 30  # of conjugate gradients in a step; past this, another step gains more
    any_plan: bool = False  # stop as soon as it is feasible


@dataclass(frozen=True)
class Tuning:
    # Refinement.
    repair: Schedule = Schedule(0.1, 0.1, 1e3, rounds=14, iterations=6, any_plan=True)  # towards a first plan
    fresh: Schedule = Schedule(0.03, 1e-3, 1e3)  # from a new route
    move: Schedule = Schedule(5e-3, 1e-3, 1e3, rounds=20, iterations=8, hold=True)  # from near an optimum
    polish: Schedule = Schedule(2e-4, 1e-6, 1e4, iterations=40, hold=True, firm=True)  # the last digits
    tracking: Schedule = Schedule(0.02, 0.02, 1e2, iterations=10)  # a route, within the limits
    following: Schedule = Schedule(0.03, 1e-3, 3e4, hold=True, firm=True)  # from there
    # A crowd, whose bodies start on top of each other.
    crowding: Schedule = Schedule(
        0.01, 0.01, 1e3, rounds=60, iterations=6, ease=1e-4, conjugations=10, any_plan=True
    )
    settling: Schedule = Schedule(5e-3, 1e-3, 300, iterations=10)  # a crowd, once it is apart
    retiming: Schedule = Schedule(5e-3, 1e-3, 3e4, rounds=20, stalls=0, hold=True, firm=True)  # at a new pace
    stiff_start: float = 0.02  # summed squared violations, past which a start's penalties are softened
    cg_tolerance: float = 0.01  # of the squared residual: an inexact step is enough between line searches

    # Which constraints are listed. Distances are in sizes.
    few_obstacles: int = 12  # up to this many, listing all is quicker than looking for the near ones
    skin: float = 0.12  # how far a path may move before its obstacles are listed again
    obstacles_in_sight: int = 6  # for each agent and step; the skin is thinned until there are no more
    near_obstacle: float = 0.2  # between samples, an obstacle with more room than this is left out
    near_bound: float = 0.03  # likewise any other clause, which no path can jump over

    # The discrete planner. A roadmap grows fourfold until it joins the places.
    routing: bool = True  # whether it is used at all
    few_visits: int = 3  # up to this many, sampling soon tries every order
    cluttered: int = 12  # visits times obstacles, past which sampling seldom finds the way
    first_tour: float = 0.01  # effort on the tour for a first plan
    longer: float = 1.3  # how much longer than the best a route may be, and still be followed
    longer_direct: float = 1.04  # the same with no inertia, where the length tells the cost
    retiming_share: float = 2.0  # effort for retiming, as a multiple of that of the stages before
    largest_crowd: int = 40  # bodies with no inertia, past which only a timetable keeps them apart
    coarsest_roadmap: int = 4096  # nodes; it takes a few milliseconds
    sharpest_roadmap: int = 70_000  # nodes, up to which it also grows in search of shortcuts
    largest_roadmap: int = 1_100_000  # nodes; it takes some 300 MB

    # Local search.
    gain: float = 2e-4  # the share of the cost that a move must save: less is within refinement's own gap
    price: float = 0.02  # of the cost: a multiplier under this marks no event worth a move
    plain_crossings: int = 6  # obstacles that the plain moves try to pass on the other side
    most_events: int = 24  # the dearest ones

    # Constraint tightening, under noise.
    nominal_share: float = 0.6  # of a time limit, after which the search leaves the rest to tightening
    tightened: Schedule = Schedule(0.03, 1e-3, 1e3, firm=True)  # room must not be found beyond a thin wall
    tightenings: int = 6  # rounds on one route; where the tails are Gaussian, two are enough
    least_rise: float = 0.5  # standard deviations in a round: less is lost in a trial's own scatter
    room_shares: tuple[float, ...] = (0.9, 0.5)  # of the room that seems to fit: all of it leaves no interior
    headroom: float = 0.04  # of an input's size for each standard deviation, left for the feedback to act in
    rate_headroom: float = 0.2  # the most of a rate limit's width that is left likewise
    delays: tuple[float, ...] = (0, 0.02, 0.08, 0.25)  # of the horizon, by which a `time_to` may come later
    tightened_moves: float = 0.15  # effort for local search, since more room shifts the best times of events
    routes: int = 4  # the cheapest optima, of which a dearer one may have more room
    wider_searches: int = 3  # where refinement cannot help; a fourth seldom gains

    # Multistart.
    heavy: float = 0.1  # effort in a job, past which a round has half as many
    worth_a_thread: float = 5e-3  # effort in a job: a shorter one is mostly Python, and holds the lock
    moves: float = 0.5  # their share of the effort; half of that once a route is retimed
    allowance: float = 0.2  # of the effort so far, for one job's moves or two tours
    shares: tuple[float, ...] = (
        1,
        0.3,
        0.1,
    )  # of effort, for a source whose best is level, near, or far behind
    near_cost: float = 0.05  # the share of the cost that counts as near
    large: int = 6000  # faces times steps, from which the planner goes first
    same_cost: float = 2e-3  # optima whose costs differ by a smaller share are taken for one
    promising: float = 0.25  # optima within this share of the best get the plain moves
    finds: float = 4  # starts that must lead to an optimum, before it counts as the best
    idle_starts: int = 24  # with no gain, before it may stop
    least_effort: float = 0.5  # before an optimum that was found a few times counts as the best
    unanimous: float = 0.65  # the share of all starts that lead to one optimum, where there is no other
    scattered: float = 2.5  # times the patience, where each start ends somewhere else
    persistence: float = 5.0  # times the patience, with no plan yet
    most_idle_starts: int = 1000  # with no plan yet, on a mission so small that they take little effort
    patience: float = 1.5  # effort with no gain, after which it stops
    most_effort: float = 18.0  # about the longest that a user will wait
