"""`report.html` and `plot()`, as users get them."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import stlc
from stlc.report import markup, page

TITLE = r"</title><script>document.title='ran'</script><img src=x> $\frac$ & co"
MISSION = f"""mission "{TITLE}"
horizon 10 step 0.1  state p = [0, 0]  input u[2]  dynamics {{ p' = u }}
task arrive = eventually norm(p - [10, 5]) <= 1
task dodge = always norm(p - [10 - t, 5]) >= 1  # </pre><script>document.title='ran'</script>
"""
SPECS = sorted(
    path for kind in ("bench", "fields") for path in Path(__file__).parents[2].glob(f"specs/{kind}/*.stl")
)

# Opens the report in a frame, uses it, and leaves what it saw in its own body.
VISITOR = """<body><iframe src="report.html" width="1200" height="900"></iframe><script>
onload = async () => {
  const page = frames[0].document, one = query => page.querySelector(query), slider = one("#player input");
  const middle = e => (b => [b.x + b.width / 2, b.y + b.height / 2])(e.getBoundingClientRect());
  const look = () => ({
    clock: one("#player output").textContent,
    moving: [...one("figure").querySelectorAll("path[data-frames]")].map(middle),
  });
  const slide = frame => { slider.value = frame; slider.dispatchEvent(new Event("input")); return look(); };
  const seen = {title: page.title, heading: one("h1").textContent, scripts: page.scripts.length};
  Object.assign(seen, {images: page.images.length, early: slide(20), late: slide(80)});
  const chart = one(".cursor").closest("figure > svg"), [x, y] = middle(chart.querySelector("rect"));
  chart.dispatchEvent(new PointerEvent("pointerdown", {clientX: x, clientY: y, buttons: 1}));
  seen.clicked = look().clock;
  one("#player button").click();
  await new Promise(done => setTimeout(done, 6000));
  seen.played = [look().clock, one("#player button").textContent];
  page.body.append(Object.assign(page.createElement("script"), {textContent: "document.title = 'ran'"}));
  seen.later = page.title;
  document.body.textContent = JSON.stringify(seen);
};
</script>"""


@pytest.fixture(scope="module")
def solution(driven):
    return driven(MISSION, [1, 0.5])


def test_the_report_works_in_a_browser(solution, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    solution.save(tmp_path)
    (tmp_path / "visitor.html").write_text(VISITOR)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files virtual-time-budget=20000 dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    output = subprocess.run(
        [*command, (tmp_path / "visitor.html").as_uri()], capture_output=True, timeout=120
    )
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", output.stdout.decode(), re.S)[1]))

    assert seen["title"] == seen["heading"] == seen["later"] == TITLE
    assert (seen["scripts"], seen["images"]) == (1, 0)
    assert (seen["early"]["clock"], seen["late"]["clock"], seen["clicked"]) == ("t = 2", "t = 8", "t = 5")
    obstacle, robot = np.subtract(seen["late"]["moving"], seen["early"]["moving"])
    assert robot[0] > 100
    assert np.array([obstacle, robot]) / robot[0] == pytest.approx(np.array([[-1, 0], [1, -0.5]]), abs=0.01)
    assert seen["played"] == ["t = 10", "Play"]


def test_a_page_needs_nothing_from_outside(solution):
    figure = markup.document("<b>", {"<b>": "<b>", "picture": markup.image(b"<svg/>", "<b>")})
    methods = {"<b>": solution, "b": solution}
    comparison = page.comparison_page(methods, dict.fromkeys(methods, solution.result | {"seconds": 1}))
    for text in (page.solution_page(solution), comparison, figure):
        assert "default-src &#x27;none&#x27;" in text
        assert not re.search(r'https?:|url\(|href=|src="(?!data:)', text)
    assert "<b>" not in figure
    assert "<td><b>" not in comparison


def test_plot_keeps_text_as_text_and_saves(solution, tmp_path):
    figure = solution.plot(tmp_path / "plan.png")
    assert figure.get_suptitle().startswith(TITLE[:50])
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_plot_with_no_path_is_left_to_pyplot(driven):
    from matplotlib import pyplot

    figure = driven(MISSION.replace(TITLE, r"$\frac$"), 1.0).plot()
    figure.canvas.draw()  # which would fail on the title as mathtext
    assert pyplot.gcf() is figure
    pyplot.close(figure)


def test_a_fault_in_drawing_loses_no_plan_and_leaves_no_stale_report(solution, tmp_path, monkeypatch):
    (tmp_path / "report.html").write_text("an older plan")
    monkeypatch.setattr(page, "solution_page", lambda solution: 1 / 0)
    with pytest.warns(UserWarning, match="report was not drawn.*ZeroDivisionError"):
        solution.save(tmp_path)
    assert stlc.load_solution(tmp_path).tasks == solution.tasks
    assert "not drawn" in (tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e308])
@pytest.mark.parametrize("since", [0, 1, 50])
def test_an_attempt_that_blows_up_is_drawn(driven, bad, since):
    attempt = driven(MISSION, 1.0)
    attempt.states[since:] = attempt.inputs[since:] = bad
    attempt.result |= {"status": "not_found", "robustness": "-inf"}
    attempt.curve = np.array([[1, 0.1, bad, bad], [2, 0.2, bad, -1]])
    text = page.solution_page(attempt)
    assert "not found" in text and "Learning curve" in text
    assert not re.search(r' (d|x|y|viewBox)="[^"]*(nan|inf|\d{8})', text)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_every_mission_is_drawn(solution, path):
    problem = stlc.load(path).problem
    rng, samples = np.random.default_rng(0), problem.steps + 1
    states = problem.initial + rng.normal(size=(samples, len(problem.x))).cumsum(axis=0) / 10
    signals = {signal.name: rng.normal(size=(samples, *signal.shape)) for signal in problem.signals}
    parts = signals, states, rng.normal(size=(samples, len(problem.u))), np.zeros((0, 4)), {}, None
    text = page.solution_page(type(solution)(solution.result, problem.source, *parts))
    assert all(f">{task.name}: " in text for task in problem.tasks)
    titles = set(re.findall(r'aria-label="(\w+)(?:"| \(bounds out of view)', text))
    assert titles >= {each.name for each in (*problem.states, *problem.inputs)}


def test_a_guard_is_labelled_with_its_own_text(tmp_path):
    text = """horizon 4 step 1 state x = 0 input u dynamics { next x = x + u }
    task late = always (2 <= t <= 3 implies x >= 1)"""
    page = (stlc.parse(text).solve(first=True).save(tmp_path) / "report.html").read_text()
    assert "late: when 2 &lt;= t &lt;= 3<" in page and "triggered" in page
