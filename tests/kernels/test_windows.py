"""Windows pushed down a formula, against the slow semantics."""

import numpy as np
import pytest
from reference import Trace, random_formula

from stlc.ir.expr import variables
from stlc.ir.formula import comparisons, normal_form
from stlc.ir.windows import Period, operands, periods

LEAVES = variables("state", 3)
TIMES = np.arange(25) * 0.1


@pytest.mark.parametrize("seed", range(100))
def test_samples_outside_every_comparisons_period_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    formula, rows = random_formula(rng, LEAVES, 1 + seed % 3, 0.1), rng.normal(size=(3, len(TIMES)))
    found = periods([(formula, Period(1.0, 1.0))], 0.1)
    read = [
        (found[each].start - 1e-9 < TIMES) & (found[each].end + 1e-9 > TIMES) for each in comparisons(formula)
    ]
    changed = np.where(np.any(read, axis=0), rows, rng.normal(size=rows.shape))
    before, after = (
        Trace(TIMES, dict(zip(LEAVES, each))).signal(formula, "planned") for each in (rows, changed)
    )
    assert before[10] == after[10]


@pytest.mark.parametrize("seed", range(100))
def test_what_is_needed_throughout_holds_where_the_formula_does(seed):
    rng = np.random.default_rng(seed)
    formula = normal_form(random_formula(rng, LEAVES, 1 + seed % 3, 0.1))
    trace = Trace(TIMES, dict(zip(LEAVES, rng.normal(size=(3, len(TIMES))))))
    whole = trace.signal(formula, "planned")[10]
    for operand, (start, end), need in operands(formula, Period(1.0, 1.0), 0.1):
        within = np.array(trace.signal(operand, "planned"))[(start - 1e-9 < TIMES) & (end + 1e-9 > TIMES)]
        assert need != "throughout" or (within >= min(whole, 0)).all()
        assert need != "sometime" or within.max(initial=-np.inf) >= whole
