"""Learned guidance. `guide_format_1.npz` was trained on specs/thesis/obstacles_reach.stl."""

import json
from pathlib import Path

import numpy as np
import pytest

import stlc
from stlc.solvers.networks.guide import load_guide

THESIS = Path(__file__).parents[2] / "specs/thesis"
STORED = Path(__file__).with_name("guide_format_1.npz")
LINE = """horizon 5 step 0.1
state x = 0  input u  limit abs(u) <= 1
dynamics { x' = u }
task eventually[0, 4] abs(x - 2) <= 0.2
minimize integral(u^2)
"""


@pytest.mark.parametrize(("task", "best"), [("reach", 1.415), ("stay", 2.359)])
def test_one_stored_network_serves_both_tasks_sooner_than_the_analytic_law(task, best):
    mission = stlc.load(THESIS / f"obstacles_{task}.stl")

    def iterations(guide):
        curves = [mission.solve(seed=seed, guide=guide).curve[:51] for seed in range(3)]
        return np.median([np.argmax([*((c[:, 2] <= 1.05 * best) & (c[:, 3] >= 0)), True]) for c in curves])

    assert iterations(STORED) < 5 < 15 < iterations(None)


def test_the_policy_holds_the_network():
    solution = stlc.load(THESIS / "obstacles_reach.stl").solve(guide=STORED)
    for k in (0, 200, 499):
        np.testing.assert_allclose(
            solution.policy(k * 0.02, solution.states[k]), solution.inputs[k], atol=1e-3
        )


def test_train_and_solve_from_the_command_line(shell, tmp_path):
    (tmp_path / "line.stl").write_text(LINE + "margin 0.05 solver { iterations = 0 }")
    trained = shell("stlc train line.stl --range x=-1:4 --problems 40 --out net.npz --json")
    assert json.loads(trained.stdout)["problems"] == 40 and "40 of 40" in trained.stderr
    result = json.loads(shell("stlc solve line.stl --guide net.npz --json").stdout)
    assert result["method"] == "gpi2" and result["robustness"] >= 0 and result["cost"] < 1.3


def test_an_interrupted_training_resumes_and_spares_a_finished_file(tmp_path):
    def interrupt(progress):
        raise KeyboardInterrupt

    mission, out, options = stlc.parse(LINE), tmp_path / "net.npz", {"ranges": {"x": (-1, 4)}, "problems": 20}
    whole = mission.train(**options).fingerprint
    for kept in (out, tmp_path / "net.partial.npz"):
        with pytest.raises(KeyboardInterrupt):
            mission.train(out=out, progress=interrupt, **options)
        assert load_guide(kept).fingerprint != whole
        assert kept == out or load_guide(out).fingerprint == whole
        reports = []
        mission.train(out=out, progress=reports.append, **options)
        assert [report.solved for report in reports] == [20] and load_guide(out).fingerprint == whole
        assert list(tmp_path.iterdir()) == [out]


def test_checkpoints_grow_apart_so_that_writing_them_takes_linear_time(monkeypatch):
    monkeypatch.setattr(
        "stlc.solvers.networks.teacher.Teacher.solve", lambda self, rng: rng.normal(size=(1, 6))
    )
    monkeypatch.setattr("stlc.solvers.networks.network.Network.fit", lambda self, *_, **__: self)
    reports = []
    stlc.parse(LINE).train(problems=20_000, progress=reports.append)
    assert sum(report.solved for report in reports) < 25 * 20_000


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dynamics {", "state z = 0 dynamics { z' = 0", "trained for the states"),
        ("input u[2]", "input u[2] input spare", "trained for the inputs"),
        ("left", "west", "trained with `left`"),
        ("method = gpi2", "method = nlp", "not `nlp`"),
    ],
)
def test_a_network_for_another_mission_is_refused(old, new, message):
    text = (THESIS / "obstacles_reach.stl").read_text().replace(old, new)
    with pytest.raises(stlc.StlcError, match=message):
        stlc.parse(text).solve(guide=STORED)


def test_a_bad_file_is_refused(tmp_path):
    mission, path = stlc.load(THESIS / "obstacles_reach.stl"), tmp_path / "net.npz"
    with np.load(STORED) as archive:
        arrays = dict(archive)
    for change, message in [
        ({"format": 2}, "newer stlc"),
        ({"predicates": ["goal"]}, "damaged"),
        ({"network.weights": arrays["network.weights"] * np.nan}, "damaged"),
        ({"states": np.array([print], object)}, "damaged"),
    ]:
        np.savez(path, **arrays | change)
        with pytest.raises(stlc.StlcError, match=message):
            mission.solve(guide=path)
    path.write_bytes(STORED.read_bytes()[:1000])
    with pytest.raises(stlc.StlcError, match="damaged"):
        mission.solve(guide=path)
    with pytest.raises(stlc.StlcError, match="cannot read"):
        mission.solve(guide=tmp_path / "missing.npz")


def test_training_needs_something_to_guide():
    with pytest.raises(stlc.StlcError, match="nothing to guide"):
        stlc.parse(LINE.replace("abs(x - 2)", "u")).train()
    with pytest.raises(stlc.StlcError, match="the states are x"):
        stlc.parse(LINE).train({"p": (0, 1)})
