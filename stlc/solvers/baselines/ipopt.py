"""IPOPT (Wächter and Biegler, 2006), as the baselines call it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import casadi as ca
import numpy as np

from stlc._util.background import BackgroundCall
from stlc._util.interrupts import on_interrupt
from stlc.codegen.clock import compiling
from stlc.planning.run import Run

T = TypeVar("T")


class Interrupted(Exception):
    """Ctrl-C came before a model was built, or a solve begun."""


@contextmanager
def casadi_session(run: Run) -> Iterator[None]:
    """Within this, Ctrl-C marks the run and ends the block soon. CasADi would garble an exception."""
    with on_interrupt(run.interrupt), suppress(Interrupted):
        yield


def built[T](run: Run, build: Callable[[], T]) -> T:
    """Nothing can stop CasADi while it differentiates, so it works in a thread that Ctrl-C leaves."""
    with compiling():
        call = BackgroundCall(build)
        if not call.finishes(lambda: run.results.interrupted):
            raise Interrupted
        return call.result()


class Ipopt(ca.Callback):
    """A silent solver that stops as soon as the run is over. It is its own iteration callback."""

    def __init__(
        self, run: Run, program: dict[str, Any], options: dict[str, Any], expand: bool = False
    ) -> None:
        super().__init__()
        self._run = run
        self.construct("stop", {})
        settings = {
            "ipopt": {"print_level": 0, "sb": "yes", "nlp_scaling_method": "none", **options},
            "iteration_callback": self,
            "print_time": False,
            "show_eval_warnings": False,
            "calc_lam_p": False,
            "expand": expand,
        }
        self._solver = built(run, lambda: ca.nlpsol("plan", "ipopt", program, settings))

    def solve(self, **arguments: Any) -> dict[str, np.ndarray]:
        """The last iterate, converged or not: the confirmation judges it."""
        if self._run.results.interrupted:  # even the first iteration of a large model takes long
            raise Interrupted
        return {name: value.full().ravel() for name, value in self._solver(**arguments).items()}

    @property
    def converged(self) -> bool:
        return self._solver.stats()["success"]

    def get_n_in(self) -> int:
        return ca.nlpsol_n_out()

    def get_sparsity_in(self, _: int) -> Any:
        return ca.Sparsity(0, 0)

    def eval(self, _: Any) -> list[int]:
        return [int(self._run.over)]
