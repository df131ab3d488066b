"""From text to a checked `Problem`: parse, resolve names, then lower statement by statement."""

from stlc.frontend.analysis import analyse, compile_problem
from stlc.frontend.parser import read_source
from stlc.frontend.template import Template

__all__ = ["Template", "analyse", "compile_problem", "read_source"]
