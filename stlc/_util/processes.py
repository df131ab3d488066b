"""A function in a process of its own, which can die or be stopped and take nothing else with it."""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue
from subprocess import PIPE, Popen, TimeoutExpired
from threading import Thread
from typing import Any

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Child:
    """Calls `function` in a fresh interpreter, and kills that once the call is `abandoned`.

    The pools of libraries do not fit. In loky's and the standard library's, one lost process fails every
    job. Pebble's and the standard library's run the caller's script again in each process, or else fork.
    """

    def __init__(self, function: Callable[..., Any], abandoned: Callable[[], bool], **options: Any) -> None:
        """`options` are those of `Popen`."""
        script = f"from {__name__} import serve; serve('{function.__module__}:{function.__name__}')"
        folders = [*filter(None, sys.path), Path(__file__).parents[2]]  # "" would be wherever the user is now
        settings = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        self._start: Callable[[], Any] = partial(
            Popen, [sys.executable, "-P", "-c", script], stdin=PIPE, stdout=PIPE, env=settings, **options
        )
        self._process: Any = self._start()
        self._abandoned = abandoned

    def __call__(self, *arguments: Any) -> Any:
        """Raises `ChildProcessError`, with the exit status, if the process ends. The next call starts one."""
        if self._process.returncode is not None and not self._abandoned():
            self._process = self._start()
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(self.exchange, arguments)
            try:
                while not wait([answer], 0.05).done and not self._abandoned():
                    pass
            finally:
                if not answer.done():
                    self._process.kill()
        if answer.exception():
            with suppress(TimeoutExpired):
                self._process.wait(1)  # so that it can say why, and give its own status
            self.close()
            raise ChildProcessError(self._process.returncode)
        return answer.result()

    def exchange(self, arguments: tuple[Any, ...]) -> Any:
        """A call that cannot be abandoned. Raises `OSError` or `EOFError` if the process ends."""
        pickle.dump(arguments, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with suppress(OSError), self._process:  # closes the pipes, and waits
            pass


def serve(name: str) -> None:
    """The other side: answer until the pipe closes, and then end even in the middle of a call."""
    requests: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        try:
            with os.fdopen(0, "rb") as pipe:
                while True:
                    requests.put(pickle.load(pipe))
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    with suppress(BrokenPipeError), os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # what a library prints must not mix with the answers
        function = resolve_name(name)
        Thread(target=listen, daemon=True).start()
        while True:
            pickle.dump(function(*requests.get()), answers)
            answers.flush()
