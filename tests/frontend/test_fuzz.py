"""Random and damaged programs. Set STLC_FUZZ to the number of inputs for a longer run."""

import os
import random
import re
from pathlib import Path

from stlc.errors import MissionError, Source
from stlc.frontend import editor, render
from stlc.frontend.analysis import analyse
from stlc.frontend.formatter import format_source
from stlc.frontend.functions import FUNCTIONS
from stlc.frontend.lint import lint
from stlc.frontend.syntax import RESERVED, SOFT_KEYWORDS
from stlc.ir.formula import comparisons

COUNT = int(os.environ.get("STLC_FUZZ", "300"))
ROOT = Path(__file__).parents[2]
SAMPLES = [
    path.read_text("utf-8")
    for path in sorted([*ROOT.glob("specs/thesis/*.stl"), *ROOT.glob("tests/frontend/*/*.stl")])
]
TOKEN = re.compile(r'#.*\n|"[^"\n]*"|[\d.]+(?:e-?\d+)?|\w+|[<>=!]=|->|\S')
WORDS = [
    *RESERVED,
    *SOFT_KEYWORDS,
    *FUNCTIONS,
    *"()[]{},:'=+-*/^@<>&|!→\"\\\x1b\0é",
    "0",
    "-1",
    "1e308",
    "1e-320",
    "1e999",
    "[]",
    '"a"',
]
HEADER = """horizon 2 step 0.5 param k = 2 param m = [[0, 0], [2, 0], [1, 3],]
state x = 1 state p = [0, 1] input u signal s signal on signal mode
let f(a) = a * 2 predicate q = x > 0 map g from "g.map" param c from "c.csv"
"""
FILES = (("c.csv", b"1\n2\n"), ("g.map", b"height 2\nwidth 2\nmap\n.@\n..\n"))
RULES = {
    "N": """x | u | s | k | t | 0 | 1 | 2.5 | inf | V[0] | m[1, k - 1] | (N + N) | N - N | N * N | N / N
        | -N | N^N | f(N) | norm(V) | dot(V, V) | cross(V, V) | min(N, N) | max(V) | mod(N, N)
        | clip(N, N, N) | prev(N) | rho(F) | if(F, N, N) | interp(N, [0, k], V)
        | sum(N * i for i in range(k)) | sqrt(N) | atan2(N, N) | len(V) | distance(g, V)
        | interp(N, N, V, c, m[:2]) | interp(N, range(40), range(40) * N)""",
    "V": """p | m[0] | m[0:2, 1] | zeros(2) | [N, N] | [N, N,] | (V + N) | abs(V) | (m[:2] @ V)
        | [N for j in V] | c | concat(N, N) | solve([V, V], V) | eye(2)[0]""",
    "F": """q | on | true | mode == "A" | N < N | N == N | V != V | N <= N <= N | (F and F) | F or F
        | F -> F | not F | always F | eventually[0, k] F | once[1, 1] F | ((F) until[0, 1] (F))
        | ((F) since (F)) | exact(F) | rise(F) | inside(V, m) | all(F for r in m) | any([F, F]) | prev(F)
        | if(F, F, F)""",
    "S": """task F | task always F | limit F | limit final(N) <= 1 | minimize integral(N) + time_to(F)
        | minimize N | margin N | noise p = V | plant { x' = N } | funnel q { lower = N upper = 1 }
        | let z = V | solver { samples = N method = pi2 } | solver { success = N }
        | input gear in {N, 1} | param z = 1 in [0, N]""",
}
OPTIONS = {symbol: [option.strip() for option in options.split("|")] for symbol, options in RULES.items()}


def derive(rng, text, depth):
    def expand(match):
        options = OPTIONS[match[0]]
        if depth <= 0 or rng.random() < 0.02:
            options = [
                o for o in OPTIONS[match[0] if rng.random() < 0.98 else "N"] if not re.search("[NVF]", o)
            ] or ["task q"]
        return derive(rng, rng.choice(options), depth - 1)

    return re.sub(r"\b[NVFS]\b", expand, text)


def program(rng):
    text = rng.choice(SAMPLES)
    if rng.random() < 0.6:
        text = HEADER + derive(
            rng,
            "dynamics { x' = N p' = u } S S" if rng.random() < 0.2 else "dynamics { x' = 1 p' = u } S",
            rng.randint(2, 6),
        )
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([0, 0, 0, 1, 1, 4])):
        place = rng.randrange(len(tokens))
        tokens[place : place + rng.randint(0, 2)] = rng.choices(
            rng.choice([WORDS, tokens]), k=rng.randint(0, 2)
        )
    gaps = [" ", "\n", "\n\n\t", " # note [ \n", "\n# alone\n"]
    weights = rng.choice([[1, 0, 0, 0, 0], [40, 4, 1, 0, 0], [40, 4, 1, 1, 1], [1, 1, 1, 1, 1]])
    return "".join(token + rng.choices(gaps, weights)[0] for token in tokens)


def meaning(analysis):
    problem = analysis.problem
    formulas = [item.formula for item in (*problem.tasks, *problem.limits)]
    atoms = [(c.left, c.relation, c.right) for c in comparisons(*formulas)]
    return (
        [error.code for error in analysis.errors],
        atoms,
        problem.dynamics,
        problem.param_values,
        problem.settings,
    )


def exercise(text, rng):
    """Returns how far the program got."""
    analysis = analyse(Source(text, files=FILES))
    for diagnostic in lint(analysis):
        assert 0 <= diagnostic.span.start <= diagnostic.span.end <= len(text)
        assert render.full(diagnostic).replace("\n", "").isprintable()
    offset = rng.randrange(len(text) + 1)
    editor.hover(analysis, offset)
    assert any(editor.completions(analysis, offset))
    try:
        formatted = format_source(Source(text))
    except MissionError:
        assert analysis.errors
        return "unparsed"
    assert format_source(Source(formatted)) == formatted
    if analysis.errors:
        return "refused"
    if not re.search("rho|time_to", text):  # these nodes hold formulas, which compare by identity
        assert meaning(analyse(Source(formatted, files=FILES))) == meaning(analysis)
    return "compiled"


def test_no_input_crashes_and_formatting_is_stable():
    outcomes = []
    for seed in range(COUNT):
        rng = random.Random(seed)
        text = program(rng)
        try:
            outcomes.append(exercise(text, rng))
        except Exception as error:
            error.add_note(f"seed {seed}:\n{text}")
            raise
    assert all(outcomes.count(outcome) > COUNT / 20 for outcome in ("unparsed", "refused", "compiled"))
