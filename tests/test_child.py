"""A function in another process."""

import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from stlc._util.processes import Child


def test_a_process_that_died_is_replaced(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, Path("not a text")])
    with closing(Child(eval, lambda: False)) as child:
        first = child("print('chatter') or __import__('os').getpid()")
        with pytest.raises(ChildProcessError, match="7"):
            child("__import__('os')._exit(7)")
        assert child("__import__('os').getpid()") not in (first, os.getpid())


def test_it_ends_with_its_parent_even_in_a_call():
    call = "import os, time; os.kill(os.getppid(), 9); time.sleep(60)"
    script = f"from stlc._util.processes import Child; Child(exec, bool)({call!r})"
    # The output ends only when the child has let go of it too.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=40).returncode == -9


def test_an_abandoned_call_ends_its_process():
    with closing(Child(time.sleep, lambda: True)) as child:
        for _ in range(2):
            with pytest.raises(ChildProcessError):
                child(600)
