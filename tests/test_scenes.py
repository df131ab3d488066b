"""Tables, polygons and maps through the whole program: solvers, checks, saved solutions and sweeps."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import stlc

ROBOT = """horizon 8 step 0.25  param speed = 2  state p = [0, 0]  input u[2]
limit norm(u) <= speed  dynamics { p' = u }  minimize integral(dot(u, u))
task arrive = eventually norm(p - [4, 0]) <= 0.1
"""
HALL = "type octile\nheight 3\nwidth 5\nmap\n..@..\n..@..\n.....\n"
IN_HALL = ROBOT + 'map hall from "hall.map"  task safe = always distance(hall, p) >= 0.35\n'
SCENES = {
    "polygon": "task always not inside(p, [[1.5, -9], [2.5, -9], [2.5, 0.5], [2, 0.4], [1.5, 0.5]])",
    "curve": "task always p[1] >= interp(p[0], range(41) / 10, 0.5 - (range(41) / 10 - 2)^2)",
    "grid": """let xs = range(41) / 10  let ys = range(9) / 2 - 2
        task always interp(p[0], p[1], xs, ys, [ys - 0.5 + (x - 2)^2 for x in xs]) >= 0""",
}


@pytest.fixture
def hall(tmp_path):
    (folder := tmp_path / "mission").mkdir()
    (folder / "hall.map").write_text(HALL)
    (folder / "m.stl").write_text(IN_HALL)
    return folder / "m.stl"


@pytest.mark.parametrize("scene", SCENES)
def test_auto_and_nlp_agree_on_the_way_round(scene):
    mission = stlc.parse(ROBOT + SCENES[scene])
    ours, theirs = (mission.solve(method=method) for method in ("auto", "nlp"))
    assert (ours.status, theirs.status) == ("satisfied", "satisfied")
    assert ours.cost == pytest.approx(theirs.cost, rel=0.02)
    assert ours.trajectory["p"][:, 1].max() == pytest.approx(0.5, abs=0.05)


def test_nlp_takes_a_polygon_of_many_vertices():
    ring = "[[2 + cos(a) / 2, sin(a) / 2 - 0.1] for a in range(40) * pi / 20]"
    solution = stlc.parse(ROBOT + f"task always not inside(p, {ring})").solve(method="nlp", first=True)
    assert solution.status == "satisfied"
    assert np.linalg.norm(solution.trajectory["p"] - [2, -0.1], axis=1).min() > 0.498


def test_milp_takes_a_table_of_time():
    mission = stlc.parse("""horizon 39 step 1  state x = 0  input u  limit abs(u) <= 9
        dynamics { next x = u }
        task always x >= interp(t, range(40), sin(range(40)))  minimize integral(x)""")
    solution = mission.solve(method="milp")
    assert solution.trajectory["x"][:-1] == pytest.approx(np.sin(range(39)), abs=1e-3)


@pytest.mark.parametrize("method", ["nlp", "mpc"])
def test_the_baselines_say_that_they_cannot_take_a_map(hall, method):
    with pytest.raises(stlc.StlcError, match="distance"):
        stlc.load(hall).solve(method=method)


def test_a_solution_carries_its_map(hall, tmp_path):
    mission = stlc.load(hall)
    solution = mission.solve(first=True)
    x, y = solution.trajectory["p"].T
    assert solution.status == "satisfied"
    assert np.hypot(np.maximum(abs(x - 2) - 0.5, 0), np.maximum(y - 1.5, 0)).min() >= 0.35
    solution.save(tmp_path / "out")
    shutil.rmtree(hall.parent)
    stored = stlc.load_solution(tmp_path / "out")
    assert stored.problem.source.files == (("hall.map", HALL.encode()),)
    assert mission.check(stored.trajectory).verdict == "satisfied"
    assert mission.simulate(stored, 16).success_rate == 1


@pytest.mark.parametrize(
    "limit",
    [
        "interp(p[0], range(41), 2 - range(41) / 40)",
        "0.5 + distance(hall, p)",
        "2 + rho(inside(p, [[0, 1], [9, 1], [4, 9]])) / 2",
    ],
)
def test_a_policy_that_reads_data_is_saved_whole(hall, tmp_path, limit):
    hall.write_text(ROBOT + f'map hall from "hall.map"  limit u[0] <= {limit}')
    solution = stlc.load(hall).solve(first=True)
    solution.save(tmp_path / "out")
    assert "data" in solution.policy.arrays()["operators"]
    states = np.random.default_rng(0).uniform(-2, 4, (30, 2))
    for policy in (stlc.load_solution(tmp_path / "out").policy, pickle.loads(pickle.dumps(solution.policy))):
        np.testing.assert_array_equal(policy(1, states), solution.policy(1, states))


def test_a_sweep_carries_its_map_and_resumes_only_on_the_same_one(hall, tmp_path):
    def cost(mission):
        sweep = mission.sweep({"speed": [3]}, workers=1, time_limit=1, out=tmp_path / "sweep")
        return sweep.result["runs"][0]["cost"]

    around = stlc.load(hall)
    hall.with_name("hall.map").write_text(HALL.replace("@", "."))
    straight = stlc.load(hall)
    shutil.rmtree(hall.parent)
    assert cost(around) > 1.3 * cost(straight)


def test_the_report_draws_the_occupied_cells_where_they_are(hall):
    solution = stlc.load(hall).solve(first=True)
    (path, *_) = solution.plot().axes
    drawn = [patch.get_path().vertices for patch in path.patches]
    assert {(1.5, -0.5), (2.5, -0.5), (2.5, 1.5), (1.5, 1.5)} in [set(map(tuple, each)) for each in drawn]


@pytest.mark.parametrize("line", ["solve m.stl --out .", "check m.stl log.csv --signal trajectory.csv"])
def test_no_output_replaces_a_file_that_the_mission_reads(line, tmp_path, shell):
    (tmp_path / "m.stl").write_text(ROBOT + 'param seen from "trajectory.csv"')
    (tmp_path / "trajectory.csv").write_text("1,2")
    (tmp_path / "log.csv").write_text("t,p[0],p[1],u[0],u[1]\n0,0,0,0,0")
    done = shell(f"stlc {line}")
    assert (done.returncode, (tmp_path / "trajectory.csv").read_text()) == (2, "1,2")
    assert "is an input" in done.stderr


def test_lint_finds_a_start_inside_a_wall_without_numba(hall):
    hall.write_text(IN_HALL.replace("p = [0, 0]", "p = [2, 0]"))
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from stlc.cli import main; main()",
        "lint",
        str(hall),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "bad-start" in done.stdout
    assert "stlc.frontend" in done.stderr and "numba" not in done.stderr and "llvmlite" not in done.stderr
