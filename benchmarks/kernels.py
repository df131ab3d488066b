"""G-PI² on specs/thesis/convoy.stl against NumPy and JAX, on one thread and two. Prints a Markdown table.

uv pip install --group peers
python benchmarks/kernels.py

Each row is a process of its own, and the best of several runs with compilation left out.
A solve's time is the whole call's, with the confirmation. One thread is timed by the CPU, and two by the
clock.
"""

import json
import os
import resource
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

CONVOY = Path(__file__).parent.parent / "specs/thesis/convoy.stl"
ITERATIONS, SAMPLES, STEPS = 50, 100, 1000
START = np.array([[3, 0.8], [2, 0.8], [1.2, 0.7]])
# Each predicate is sign * (|pairs @ x - centre| - radius).
PAIRS = np.array([[1, 0, 0], [0, 1, 0], [1, -1, 0], [1, -1, 0], [1, 0, 0], [0, 1, 0], [0.5, 0.5, -1]])
CENTRE = np.array([[2, 4.2], [3, 4.2], [0, 0], [0, 0], [2.5, 2.5], [2.5, 2.5], [0, 0]])
SIGN, RADIUS = np.array([-1, -1, -1, 1, 1, 1, -1]), np.array([0.1, 0.1, 1.1, 0.9, 1.2, 1.2, 0.1])
LOWER, UPPER = np.array([-4, -4, 0.02, 0.02, 0.02, 0.02, -2]), np.array([0.1, 0.1, 0.1, 0.1, 0.5, 0.5, 0.1])
FEEDFORWARD = np.random.default_rng(0).normal(0, 0.004, (STEPS, SAMPLES, 6)).cumsum(0)


def best(action, repeats, clock=time.process_time):
    seconds = []
    for _ in range(repeats + 1):  # the first may compile
        began = clock()
        action()
        seconds.append(clock() - began)
    return min(seconds)


def numpy_batch():
    """One batch of guided rollouts (eq. 4.30), as a NumPy user would write it."""
    x = np.tile(START, (SAMPLES, 1, 1))
    for k in FEEDFORWARD:
        d = PAIRS @ x - CENTRE
        dist = np.linalg.norm(d, axis=2)
        xi = np.maximum((UPPER - SIGN * (dist - RADIUS)) / (UPPER - LOWER), 0)
        v = (PAIRS[:, :, None] * (SIGN[:, None] * d / dist[..., None])[:, :, None]).reshape(SAMPLES, 7, 6)
        av = (v * (xi / xi.sum(1, keepdims=True))[..., None]).transpose(0, 2, 1)
        gain = xi + np.exp(10 * (np.clip(xi, 0.8, 1) - 1))
        u = (np.linalg.solve(av @ v + 0.2 * np.eye(6), av @ gain[..., None])[..., 0] + k).reshape(
            SAMPLES, 3, 2
        )
        u /= np.maximum(1, np.linalg.norm(u, axis=2, keepdims=True))
        x = x + 0.01 * (u - 0.3 * (x - x.mean(1, keepdims=True)))
    return x


def with_numpy():
    return {"seconds": ITERATIONS * best(numpy_batch, 5)}


def with_jax():
    """The same batch in float32, batch axis last, with zeros left out and the solve unrolled."""
    import jax
    import jax.numpy as jnp

    def step(x, k):
        xis, pushes = [], []
        for pair, centre, sign, radius, lower, upper in zip(PAIRS, CENTRE, SIGN, RADIUS, LOWER, UPPER):
            shares = {agent: float(share) for agent, share in enumerate(pair) if share}
            d = [sum(s * x[2 * agent + c] for agent, s in shares.items()) - float(centre[c]) for c in (0, 1)]
            dist = jnp.sqrt(d[0] ** 2 + d[1] ** 2)
            xis.append(jnp.maximum((upper - sign * (dist - radius)) * (1 / (upper - lower)), 0))
            unit = [each * (sign / dist) for each in d]
            pushes.append({2 * agent + c: s * unit[c] for agent, s in shares.items() for c in (0, 1)})
        total = sum(xis)
        rows = [[0.2 * total if i == j else 0.0 for j in range(7)] for i in range(6)]
        for xi, v in zip(xis, pushes):
            gain = xi + jnp.exp(10 * (jnp.clip(xi, 0.8, 1) - 1))
            for i in v:
                for j, other in [*v.items(), (6, gain)]:
                    rows[i][j] += xi * v[i] * other if j >= i else 0.0
        for i in range(6):
            pivot, rows[i] = rows[i], [entry * (1 / rows[i][i]) for entry in rows[i]]
            for j in range(i + 1, 6):
                rows[j][j:] = [entry - pivot[j] * above for entry, above in zip(rows[j][j:], rows[i][j:])]
        u = {}
        for i in reversed(range(6)):
            u[i] = rows[i][6] - sum(rows[i][j] * u[j] for j in range(i + 1, 6))
        u, x = (jnp.stack([u[i] for i in range(6)]) + k).reshape(3, 2, -1), x.reshape(3, 2, -1)
        u *= jax.lax.rsqrt(jnp.maximum(1, u[:, :1] ** 2 + u[:, 1:] ** 2))
        x = (x + 0.01 * (u - 0.1 * (3 * x - x[0] - x[1] - x[2]))).reshape(6, -1)
        return x, x

    roll = jax.jit(lambda x, feedforward: jax.lax.scan(step, x, feedforward)[1])
    arguments = (
        jnp.asarray(np.tile(START.reshape(6, 1), SAMPLES)),
        jnp.asarray(FEEDFORWARD.transpose(0, 2, 1)),
    )
    gaps = np.abs(np.asarray(roll(*arguments))[-1].T - numpy_batch().reshape(SAMPLES, 6))
    assert np.median(gaps) < 1e-2, "JAX and NumPy disagree"
    return {"seconds": ITERATIONS * best(lambda: roll(*arguments).block_until_ready(), 20)}


def stlc_rollouts():
    """The kernel also draws the samples, which the peers are given."""
    import stlc
    from stlc.planning.run import Run
    from stlc.solvers.pi2 import Exploration, Learner, prepare, rollouts_for

    run = Run(stlc.load(CONVOY).instance())
    settings = run.problem.settings
    with Learner(run, rollouts_for(run.instance), Exploration(SAMPLES, settings.covariance, 0)) as learner:
        prepare(learner, settings)
        blocks = -(-SAMPLES // 16)
        return {"seconds": ITERATIONS * best(lambda: [learner.block.run(key) for key in range(blocks)], 100)}


def stlc_solve():
    import stlc

    mission, threads = stlc.load(CONVOY), int(os.environ["CORES"])
    clock = time.process_time if threads == 1 else time.perf_counter
    seconds = best(lambda: mission.solve(threads=threads), 10, clock)
    return {"seconds": seconds, "cost": f"{mission.solve(threads=threads).cost:.4f}"}


def measure(function, cores=1, **variables):
    variables = os.environ | {"CORES": str(cores), "OPENBLAS_NUM_THREADS": "1"} | variables
    return json.loads(subprocess.check_output([sys.executable, __file__, function.__name__], env=variables))


def main():
    rows = {"NumPy, rollouts alone": measure(with_numpy)}
    if find_spec("jax"):
        rows["JAX, rollouts alone"] = measure(with_jax)
    rows["stlc, rollouts alone"] = measure(stlc_rollouts)
    rows["stlc, whole solve"] = measure(stlc_solve)
    rows["the same on two threads"] = measure(stlc_solve, cores=2)
    if os.uname().machine == "x86_64":
        rows["one thread, AVX2 only"] = measure(stlc_solve, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="")
    rows["one thread, generic CPU"] = measure(stlc_solve, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    print("| what | ms | ns a step of a rollout | times NumPy | peak MB | cost |\n" + "| --- " * 6 + "|")
    for name, row in rows.items():
        seconds, baseline = row["seconds"], rows["NumPy, rollouts alone"]["seconds"]
        each = seconds * 1e9 / (ITERATIONS * SAMPLES * STEPS)
        cells = f"{seconds * 1e3:.0f} | {each:.1f} | {baseline / seconds:.1f} | {row['megabytes']:.0f}"
        print(f"| {name} | {cells} | {row.get('cost', '')} |")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        if hasattr(os, "sched_setaffinity"):  # JAX has no other way to stay on one core
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(os.environ["CORES"]) :])
        found = globals()[sys.argv[1]]()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 2**10
        )
        print(json.dumps(found | {"megabytes": peak}))
