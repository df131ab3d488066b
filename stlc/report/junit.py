"""`check` as JUnit XML, which CI servers show: a suite for each log, and a case for each task."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stlc.frontend.render import printable
from stlc.monitor.results import CheckResult, TaskResult, Unreadable
from stlc.report.verdicts import number, reasons


def junit(spec: str, results: Sequence[CheckResult | Unreadable]) -> bytes:
    """An inconclusive task fails too, as it does for the exit status. An unreadable log is an error."""
    root = Element("testsuites", name=printable(spec))
    for result in results:
        path = printable(result.path)
        suite = SubElement(root, "testsuite", name=path)
        if isinstance(result, Unreadable):
            case = SubElement(suite, "testcase", classname=path, name="read the log")
            error = printable(result.error)
            SubElement(case, "error", type="unreadable", message=error).text = error
        else:
            for name, part in result.parts:
                _describe(SubElement(suite, "testcase", classname=path, name=printable(name)), part)
            if result.notes:
                SubElement(suite, "system-err").text = "\n".join(map(printable, result.notes))
        _count(suite)
    _count(root)
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _describe(case: Element, part: TaskResult) -> None:
    lines = [*map(printable, reasons(part)), f"robustness {number(part.robustness)}"]
    if part.verdict == "satisfied":
        SubElement(case, "system-out").text = "\n".join(lines)
    else:
        failure = SubElement(case, "failure", type=part.verdict, message=f"{part.verdict}: {lines[0]}")
        failure.text = "\n".join(lines)


def _count(parent: Element) -> None:
    for attribute, kind in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        parent.set(attribute, str(len(list(parent.iter(kind)))))
