"""The monitor against sentil and RTAMT, and how its cost grows. Prints Markdown tables.

uv pip install --group peers
python benchmarks/monitor.py
"""

# ruff: noqa: B023  (each lambda is called at once)
import os
import sys
import tempfile
import time
import typing
from pathlib import Path

import numpy as np
import polars as pl
import sentil
from measuring import STLC, UNIT, process, table

import stlc

SAMPLES, RTAMT_SAMPLES = 10**6, 3000
FORMULAS = [
    "x > -5",
    "(x > 0.5) implies (eventually[0, 100] (y > 0))",
    "eventually[0, 1000] (always[0, 100] (x > 0))",
    "(x > -3) until[0, 100] (y > 0)",
]
RNG = np.random.default_rng(0)


def best(action, repeats=7):
    """The least CPU time of some calls, and the result."""
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        result = action()
        seconds.append(time.process_time() - began)
    return min(seconds), result


def spec(*formulas):
    return "signal x signal y\n" + "\n".join(f"task always ({formula})" for formula in formulas)


def noise(samples, even=True):
    stamps = np.arange(samples, dtype=float) if even else np.cumsum(RNG.uniform(0.5, 1.5, samples))
    return {"t": stamps, "x": RNG.normal(size=samples), "y": RNG.normal(size=samples)}


def with_rtamt(formula, trace):
    sys.modules["typing.io"] = typing  # RTAMT's parser imports it, and Python 3.13 removed it
    import rtamt

    monitor = rtamt.StlDiscreteTimeSpecification()
    for name in "xy":
        monitor.declare_var(name, "float")
    monitor.spec = f"always ({formula})"
    monitor.parse()
    data = {"time" if name == "t" else name: row.tolist() for name, row in trace.items()}
    return best(lambda: monitor.evaluate(data)[0][1], 1)


def peers(even):
    """sentil's trace is built outside the timing; stlc's time includes checking the stamps."""
    trace, short = noise(SAMPLES, even), noise(RTAMT_SAMPLES)
    theirs = sentil.Trace(trace["t"], {"x": trace["x"], "y": trace["y"]})
    for formula in FORMULAS:
        mission, parsed = stlc.parse(spec(formula)), sentil.Formula.parse(f"always ({formula})")
        ours, value = best(lambda: mission.robustness(trace), 15)
        other, expected = best(lambda: parsed.robustness(theirs), 5)
        np.testing.assert_allclose(value, expected)
        row = [f"`{formula}`", "even" if even else "uneven"]
        row += [*(f"{1e9 * seconds / SAMPLES:.1f}" for seconds in (ours, other)), f"{other / ours:.0f}x", ""]
        if even:  # RTAMT's discrete monitor counts samples
            slow, expected = with_rtamt(formula, short)
            np.testing.assert_allclose(mission.robustness(short), expected)
            row[-1] = f"{1e9 * slow / RTAMT_SAMPLES:,.0f}"
        yield row


def widths():
    for even in (True, False):
        trace = noise(SAMPLES, even)
        for form in ("eventually[0, w] y > 0", "x > -3 until[0, w] y > 0"):
            missions = [stlc.parse(f"param w = {10**power} {spec(form)}") for power in (1, 3, 5)]
            times = [best(lambda: mission.robustness(trace), 5)[0] for mission in missions]
            yield [f"`{form}`", "even" if even else "uneven", *(f"{1e9 * s / SAMPLES:.1f}" for s in times)]


def merged(folder, count):
    """The arguments that check a log of many topics, each with stamps of its own."""
    folder.mkdir()
    for k in range(count):
        topic = noise(5000, even=False)
        pl.DataFrame({"t": topic["t"], f"x{k}": topic["x"]}).write_csv(folder / f"{k}.csv", float_precision=4)
    (folder / "spec.stl").write_text("".join(f"signal x{k} task always x{k} < 9\n" for k in range(count)))
    return [folder / "spec.stl", *folder.glob("*.csv"), "--merge"]


def commands(folder):
    def log(name, samples):
        pl.DataFrame(noise(samples) | {"unused": RNG.normal(size=samples)}).write_csv(
            folder / name, float_precision=4
        )
        return folder / name

    four, many = folder / "four.stl", folder / "many.stl"
    four.write_text(spec(*FORMULAS))
    many.write_text(
        spec(*(f"x > {2 + k / 500} implies eventually[0, {10 + k}] y > 0.{k}1" for k in range(500)))
    )
    large = log("large.csv", SAMPLES)
    process([*STLC, "check", four, large])
    unit, _ = process(UNIT, 5)
    jobs = {
        "4 tasks, 10⁶ rows": ([four, large], 5),
        "4 tasks, 10⁷ rows": ([four, log("huge.csv", 10 * SAMPLES)], 1),
        "500 tasks, 10⁴ rows, first run": ([many, log("small.csv", 10**4)], 1),
        "500 tasks, 10⁶ rows": ([many, large], 1),
        "4 tasks, 1,000 files of 100 rows": ([four, *(log(f"{k}.csv", 100) for k in range(1000))], 1),
    }
    for count in (70, 700):
        jobs[f"{count} merged topics of 5,000 rows, a task each"] = (merged(folder / str(count), count), 1)
    for name, (arguments, repeats) in jobs.items():
        seconds, megabytes = process([*STLC, "check", *arguments], repeats)
        yield [name, f"{seconds:.2f}", f"{seconds / unit:.2f}", f"{megabytes:.0f}"]


def calls():
    mission, trace = stlc.parse(spec(FORMULAS[1])), noise(100)
    batch = trace | {name: RNG.normal(size=(1000, 100)) for name in "xy"}
    yield [
        "`robustness`, one trace of 100 samples",
        f"{1e3 * best(lambda: mission.robustness(trace), 50)[0]:.2f}",
    ]
    yield ["`robustness`, a batch of 1,000 such", f"{1e3 * best(lambda: mission.robustness(batch))[0]:.2f}"]
    yield ["`check`, one trace of 100 samples", f"{1e3 * best(lambda: mission.check(trace), 50)[0]:.2f}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STLC_CACHE"] = scratch
        table(
            ["`always` of", "stamps", "stlc, ns a sample", "sentil", "lead", "RTAMT"],
            [*peers(True), *peers(False)],
        )
        table(["`always` of", "stamps", "w = 10, ns a sample", "w = 1,000", "w = 100,000"], widths())
        table(["call", "ms"], calls())
        table(["`stlc check` on CSV", "seconds", "units", "peak MB"], commands(Path(scratch)))
