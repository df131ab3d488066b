"""What all tests share. They leave the checkout as they found it, and open no windows."""

import os
import signal
import subprocess
import sysconfig

import pytest

from stlc._util.cache import cache_folder

os.environ["MPLBACKEND"] = "Agg"
os.environ["STLC_TRACEBACK"] = "1"
os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache_folder() / "hypothesis"))
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores Ctrl-C


@pytest.fixture(autouse=True)
def internal_errors_are_raised(monkeypatch):
    """The command line gives them the exit status of bad input, which a test might expect."""

    def raise_again(error):
        raise error

    monkeypatch.setattr("stlc.cli._report_internal", raise_again)


@pytest.fixture
def shell(tmp_path):
    """Run a line as a user would, in the test's own folder. No command may end in a traceback."""

    def run(line, **options):
        done = subprocess.run(
            line, shell=True, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=600, **options
        )
        assert "Traceback" not in done.stderr, f"{line}\n{done.stderr}"
        return done

    return run
