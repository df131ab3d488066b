"""The files that missions name: what they mean, which are refused, and that results carry them."""

import io
import os
import pickle
import random
import sys

import numpy as np
import pytest
from PIL import Image

import stlc
from stlc.errors import Source
from stlc.frontend import analyse
from stlc.frontend.files import folder
from stlc.ir.expr import evaluate

GRID = b"type octile\nheight 3\nwidth 4\nmap\n.@..\n.T.G\n....\n"
YAML = b"image: office.pgm\nresolution: 0.5\norigin: [10, 20, 0]\nnegate: 0\nfree_thresh: 0.196\n"
OFFICE = np.array([[254, 0, 254, 254], [254, 254, 254, 205], [254, 254, 254, 254]], np.uint8)
PARAM, MAP = 'param a from "{}"', 'map m from "{}" signal p[2] task distance(m, p) >= 0'


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def picture(pixels, kind="PPM", mode=None):
    Image.fromarray(pixels).convert(mode).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


@pytest.fixture
def load(tmp_path):
    """Write some files beside a mission, whose text names the first of them."""

    def write(text, files):
        for name, content in {**files, "m.stl": text.format(*files).encode()}.items():
            (tmp_path / "mission" / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / "mission" / name).write_bytes(content)
        return stlc.load(tmp_path / "mission" / "m.stl")

    return write


def distances(mission, points):
    problem = mission.problem
    return evaluate([problem.tasks[0].formula.value], dict(zip(problem.w, np.transpose(points))))[0].tolist()


@pytest.mark.parametrize(
    "content",
    [
        b"1.5,-2\n3,4e1",
        b"\xef\xbb\xbfx,y\r\n1.5, -2\r\n\r\n3, 40\r\n\r\n",
        b'Walls, 2 of them\n\n"x (m)";"y (m)";\n1,5;-2;\n3;40;\n;;\n',
        b"# x y\n 1.5   -2\n# a note\n 3.0   40\n",
        b"x0\ty0\r1,5\t-2\r3\t40\r",
        b'"1,5","-2"\r\r\n"3","40"\r\r\n',
        npy(np.asfortranarray([[1.5, -2], [3, 40]], np.float32)),
    ],
)
def test_an_array_reads_the_same_however_it_was_saved(load, content):
    problem = load(PARAM, {"a.csv": content}).problem
    assert (problem.params[0].shape, problem.param_values) == ((2, 2), (1.5, -2, 3, 40))


def test_a_column_is_a_vector_and_a_row_is_a_matrix(load):
    shapes = [load(PARAM, {"a.csv": text}).problem.params[0].shape for text in (b"load\n1\n2\n", b"1,2\n")]
    assert shapes == [(2,), (1, 2)]


def test_a_moving_ai_cell_is_centred_on_its_column_and_row(load):
    mission = load(MAP, {"maps/a.map": GRID.replace(b"\n", b"\r\n")})
    assert distances(mission, [[0, 0], [1, 0], [1, 1], [1, 2], [2.5, 1], [5.5, 1]]) == [
        0.5,
        -0.5,
        -0.5,
        0.5,
        1,
        -2,
    ]


@pytest.mark.parametrize(
    ("description", "image"),
    [
        (YAML, picture(OFFICE)),
        (YAML.replace(b"0.196", b"0.25").replace(b"0.5", b"5e-1"), picture(OFFICE, "PNG", "RGB")),
        (YAML.replace(b"negate: 0", b"negate: true"), picture(255 - OFFICE, "BMP")),
        (YAML, picture(OFFICE.astype(np.uint16) * 257, "PNG")),
        (YAML, picture(np.dstack([OFFICE | 254, OFFICE | 1 + (OFFICE == 0) * np.uint8(1)]), "PNG")),
        (YAML + b"mode: raw", picture(np.choose(OFFICE // 120, [100, 255, 0]).astype(np.uint8))),
    ],
)
def test_a_ros_map_rises_from_its_origin_and_unknown_cells_are_occupied(load, description, image):
    mission = load(MAP, {"maps/office.yaml": description, "maps/office.pgm": image})
    points = [[10.75, 21.25], [10.75, 20.625], [11.375, 20.75], [11.75, 20.75], [9, 20.5]]
    assert distances(mission, points) == [-0.25, 0.375, 0.125, -0.25, -1]


REFUSED = [
    ({"a.csv": b""}, "holds no numbers"),
    ({"a.csv": b"1,2\n3\n4,5"}, "1 cells on line 2, and 2 on line 1"),
    ({"a.csv": b"1,2\n3,nan"}, "`nan` in place of a number on line 2, column 2"),
    ({"a.csv": b"#N/A\n3"}, "`#N/A` in place of a number on line 1"),
    ({"a.csv": b"1,,2"}, "an empty cell"),
    ({"a.csv": b"1\n\n2"}, "no number on line 2"),
    ({"a.csv": b"load\n\n2\n3"}, "no number on line 2"),
    ({"a.csv": b"x,y,z\n1,2,\n3,4,"}, "3 names, but only 2 cells"),
    ({"a.csv": b",x,y\n0,1,2"}, "as an index has"),
    ({"a.csv": b"load\n1,5\n2,5"}, "one name for the two cells"),
    ({"a.csv": b"1,500\t2"}, "no thousands separator"),
    ({"a.csv": b"1.500;2,5"}, "no thousands separator"),
    ({"a.csv": "1,2".encode("utf-16")}, "not UTF-8"),
    ({"a.npy": npy(np.zeros(9))[:-1]}, "damaged"),
    ({"a.npy": npy(np.array([{}]))}, "not an array of numbers"),
    ({"a.npy": npy(np.array([1j]))}, "not real numbers"),
    ({"a.npy": npy(np.array([[0, np.nan]]))}, r"NaN at \[0, 1\]"),
    ({"a.npy": npy(np.zeros(2_000_000, bool))}, "more than 1,000,000"),
    ({"a.map": GRID[:-5]}, "2 rows, but a `height` of 3"),
    ({"a.map": GRID[:-2]}, "3 cells on line 7"),
    ({"a.map": GRID.replace(b"G", b"?")}, r"terrain `\?` on line 6"),
    ({"a.map": GRID.replace(b"3", b"99999")}, "16,383 on a side"),
    ({"a.map": GRID.replace(b".", b"@").replace(b"G", b"W")}, "no free cell"),
    ({"a.map": YAML}, "not a Moving AI map"),
    ({"a.pgm": picture(OFFICE)}, "give a ROS map's `.yaml`"),
    ({"a.yaml": b"image: [a\n"}, "not valid YAML on line 2"),
    ({"a.yaml": b"[" * 5000}, "not valid YAML"),
    ({"a.yaml": GRID}, "has no `image`"),
    ({"a.yaml": YAML.replace(b"0.5", b"-1")}, "wrong `resolution`"),
    ({"a.yaml": YAML.replace(b"20, 0", b"20, nan")}, "wrong `origin`"),
    ({"a.yaml": YAML}, "names the image `office.pgm`, which does not exist"),
    ({"a.yaml": YAML.replace(b"office", b"../office")}, "outside the mission's folder"),
    ({"a.yaml": YAML, "office.pgm": picture(OFFICE)[:-1]}, "damaged"),
    ({"a.yaml": YAML, "office.pgm": b"P5 90000 90000 255\n"}, "more than 100,000,000 cells"),
]


@pytest.mark.parametrize(("files", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_malformed_file_is_one_error_at_its_line(load, files, message):
    text = PARAM if next(iter(files)).endswith(("csv", "npy")) else MAP
    with pytest.raises(stlc.MissionError, match=message) as raised:
        load("\n" + text, files)
    assert [found.line for found in raised.value.diagnostics] == [2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and pipes")
def test_only_plain_files_within_the_folder_are_opened(load, tmp_path, monkeypatch):
    load("", {"a.csv": b"7"})
    (outside := tmp_path / "outside.csv").write_text("1")
    inside = tmp_path / "mission"
    (inside / "link.csv").symlink_to(outside)
    (inside / "up").symlink_to(tmp_path)
    (inside / "alias.csv").symlink_to("a.csv")
    os.mkfifo(inside / "pipe.csv")
    refused = {"../outside.csv": "outside", inside / "a.csv": "outside", "C:/a.csv": "outside"}
    refused |= {
        "link.csv": "leads out",
        "up/outside.csv": "leads out",
        "pipe.csv": "plain file",
        "": "plain file",
    }
    for name, message in (refused | {"b.csv": "does not exist", "a\0": "cannot be read"}).items():
        with pytest.raises(stlc.MissionError, match=message):
            load(PARAM.format(name), {})
    assert load(PARAM.format("./alias.csv"), {}).problem.param_values == (7,)
    monkeypatch.chdir(inside)
    with pytest.raises(stlc.MissionError, match="given as text"):
        stlc.parse(PARAM.format("a.csv"))
    monkeypatch.setattr(folder, "MAX_FILE_BYTES", 0)
    with pytest.raises(stlc.MissionError, match="too-large"):
        load(PARAM.format("a.csv"), {})


def test_a_loaded_mission_needs_its_files_no_more_and_is_known_by_their_content(load, tmp_path):
    text = 'param a from "{}" param n = 1 signal x[n]'
    first, second = load(text, {"a.csv": b"1"}), load(text, {"a.csv": b"2"})
    (tmp_path / "mission" / "a.csv").unlink()
    assert pickle.loads(pickle.dumps(first)).with_params({"n": 3}).param_values == (1, 3)
    assert first.source.sha256 != second.source.sha256


@pytest.mark.parametrize("kind", ["PPM", "PNG", "BMP", "JPEG", "TIFF", "GIF", "npy", "csv", "map", "yaml"])
def test_no_damage_to_a_file_ends_in_a_traceback(kind):
    rng = random.Random(0)
    others = {"npy": npy(OFFICE), "csv": b'x;y\n"1,5";2\n3;4\n', "map": GRID, "yaml": YAML}
    name = f"a.{kind}" if kind in others else "office.pgm"
    text = PARAM.format(name) if kind in ("npy", "csv") else MAP.format(name if kind in others else "a.yaml")
    refused = 0
    for _ in range(int(os.environ.get("STLC_FUZZ", "60"))):
        damaged = bytearray(others.get(kind) or picture(OFFICE, kind))
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(damaged))
            damaged[place : place + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(1)
        files = {"a.yaml": YAML, "office.pgm": picture(OFFICE), name: bytes(damaged)}
        refused += bool(analyse(Source(text, files=tuple(files.items()))).errors)
    assert refused > 5
