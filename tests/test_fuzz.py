"""Damaged tables, configs and models give a result or a PatchwhiteError, and nothing else."""

import faulthandler
import json
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import patchwhite as pw
from patchwhite._inputs.config import PRESETS, TableOptions
from patchwhite._options import image_settings
from patchwhite._tables.body import Body
from patchwhite._tables.parse import parse_table
from patchwhite._tables.read import read_table

SEEDS = range(4)
RELEASED = Path(__file__).parent / "released"
TABLES = [
    "1.5 -2\n3.25 4\n1000.5 7\n8 1e-3\n",
    'Title\n\ncity;a;b\r\n"Köln; Süd";1,5;-2\r\nRom;3,25;4\r\nOslo;1.000,5;7\r\nTotal;1.005,25;9\r\n',
    '# a note\nid,x,y,notes\n1,"2.5",3,\n2,4.25,-1,"two\nlines"\n3,0.5,8,\n4,7,2,\n5,1,1,\n',
    "\t0\t1\t2\n0\t0.1\t5\t734\n1\t0.3\t6\t1.234\n2\t0.7\t2\t12\n3\t0.2\t9\t45\n",
    '"a" "b"\n"1" 1.5 -2\n"2" 3.25 4\n"3" 1000.5 7\n',
]
PIECES = [
    *"\n\r\t ,;|\"'#%.-+_e019[]{}=~\\\0\x0b\x1a\x1c\x85\xa0\u2028\u0663",
    "",
    "nan",
    "1e999",
    "1e-320",
    "Mean",
    "9" * 400,
]
VALUES = [
    None,
    True,
    0,
    -1,
    2,
    2**70,
    0.5,
    1e308,
    float("nan"),
    float("inf"),
    "",
    "none",
    "~nobody-here/x",
    "\0",
    "x" * 5000,
]
VALUES += [[], [0], [3, 3], [2, 2, 2], [[1]], ["a"], {}, {"a": 1}]


@pytest.fixture(params=SEEDS)
def chance(request):
    """A hang, as in a pattern that backtracks, ends the run with a traceback instead of blocking it."""
    faulthandler.dump_traceback_later(600, exit=True, file=2)
    yield random.Random(request.param)
    faulthandler.cancel_dump_traceback_later()


def mutated(text, chance, pieces=PIECES):
    for _ in range(chance.randint(1, 3)):
        start, other = (chance.randrange(len(text) + 1) for _ in range(2))
        new = chance.choice(pieces) if chance.random() < 0.8 else text[other : other + chance.randrange(30)]
        text = text[:start] + new + text[start + chance.choice([0, 0, 1, 1, 5, 20]) :]
    return text


def outcome(text, options):
    try:
        table = parse_table(text, options)
    except pw.PatchwhiteError as error:
        return str(error)
    assert table.values.size
    assert np.isfinite(table.values).all()
    assert all(len(cells) == len(table.values) for _, cells in table.labels)
    return table.values.tolist(), table.names, table.labels, table.findings


def test_tables_and_that_both_ways_read_them_alike(chance, monkeypatch):
    said = {"header": [True, False], "decimal": ["point", "comma"], "drop_first": [0, 1, 9], "drop_last": [0, 1, 9]}
    said |= {"labels": [(1,), ("a",)], "features": [(1,), ("notes",)], "samples": ["rows", "columns"]}
    cases = [
        (mutated(text, chance), TableOptions(**{k: chance.choice(v) for k, v in said.items() if chance.random() < 0.1}))
        for text in chance.choices(TABLES, k=300)
    ]
    fast = [outcome(*case) for case in cases]
    assert 50 < sum(isinstance(each, str) for each in fast) < 270
    monkeypatch.setattr(Body, "_plain", lambda *_: int("cell by cell"))
    for case, expected in zip(cases, fast, strict=True):
        assert outcome(*case) == expected, case


@pytest.mark.parametrize(
    "piece", ["1", "1 ", "1,", "111,", " 111", "1.", " ", "\n", '"', '""', "a", "a_", "#\n", "a b\n"]
)
def test_long_runs_of_one_piece(chance, piece):
    text = chance.choice(TABLES)
    start = chance.randrange(len(text))
    outcome(text[:start] + piece * 3000 + "x" + text[start:], TableOptions())


def test_table_files(chance, tmp_path):
    pieces = [b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"\x81", b"\0", b"\xed\xa0\x80", b"\\ud800", b"+2AA-"]
    for text in chance.choices(TABLES, k=60):
        (tmp_path / "a.csv").write_bytes(mutated(text.encode(chance.choice(["utf-8", "utf-16"])), chance, pieces))
        encoding = chance.choice([None, None, "utf-16", "gbk", "utf-7", "idna", "zlib", "", "\0", "no such"])
        with suppress(pw.PatchwhiteError):
            read_table(tmp_path / "a.csv", TableOptions(encoding=encoding))


def test_configs(chance, tmp_path):
    texts = [file.read_text("utf-8") for file in sorted([*PRESETS.glob("*.toml"), *RELEASED.glob("*/config.toml")])]
    names = [*pw.Settings.__annotations__, *TableOptions.__struct_fields__, "model", "cutoff", "one_over_f"]
    values = [*map(json.dumps, VALUES), "nan", "inf", "2024-01-01", "07:00:00", "9" * 5000, "[" * 2000, "{a = 1}"]
    for _ in range(250):
        line = f"{chance.choice(names)} = {chance.choice(values)}"
        (tmp_path / "a.toml").write_text(chance.choice([line, mutated(chance.choice(texts), chance)]), "utf-8")
        with suppress(pw.PatchwhiteError):
            image_settings(tmp_path / "a.toml", {})


@pytest.fixture(scope="module")
def models(tmp_path_factory, cat):
    folder, rows = tmp_path_factory.mktemp("models"), np.random.default_rng(0).random((30, 4))
    pw.fit(cat[:40, :40], patch_size=2, color="rgb", log=True).save(folder / "a.npz")
    pw.fit(cat[:40, :40], patch_size=3, contrast=0.1, method="pca").save(folder / "b.npz")
    pw.fit_matrix(rows, method="zca-cor").save(folder / "c.npz")
    return sorted(folder.iterdir()) + sorted(RELEASED.glob("*/model.npz"))


def use(path):
    with suppress(pw.PatchwhiteError):
        model = pw.load(path)
        repr(model)
        pixels = np.arange(1, 1 + 3 * len(model.mean)).reshape(3, -1).astype(np.uint8)
        for rows, prepared in ((pixels, None), (pixels / 255, None), (pixels / 255, False)):
            with suppress(pw.PatchwhiteError):
                model.inverse_transform(model.transform(rows, prepared=prepared))
        for settings in ({"components": 1}, {"method": "pca-cor"}, {"center": False}):
            with suppress(pw.PatchwhiteError):
                assert np.isfinite(model.replace(**settings).whitening).all()


def test_model_bytes(chance, models, tmp_path):
    for file in chance.choices(models, k=60):
        data = bytearray(file.read_bytes())
        for _ in range(chance.randint(1, 4)):
            data[chance.choice([1, -1]) * chance.randrange(min(len(data), 1500))] = chance.randrange(256)
        (tmp_path / "a.npz").write_bytes(data[: chance.choice([None, None, None, chance.randrange(len(data))])])
        use(tmp_path / "a.npz")


def changed(value, chance):
    """A field, or one of the values in the JSON that it holds."""
    if isinstance(value, dict) and value:
        name = chance.choice(list(value))
        return value | {name: changed(value[name], chance)}
    if not isinstance(value, np.ndarray):
        return chance.choice(VALUES)
    if value.dtype.kind == "U" and not value.ndim and chance.random() < 0.9:
        return json.dumps(changed(json.loads(value.item()), chance))
    others = [np.array(each) for each in VALUES if np.array(each).dtype != object]
    others += [value[None], value.ravel()[1:], value.ravel()[::-1].reshape(value.shape), value.astype(str)]
    if value.dtype.kind in "if":
        others += [value * factor for factor in (0, -1, np.nan, 1j, 0.5)] * 3
    return chance.choice(others)


def test_model_fields(chance, models, tmp_path):
    for file in chance.choices(models, k=120):
        with np.load(file) as archive:
            fields = dict(archive)
        name = chance.choice([*fields, *[each for each in ("settings", "intensity_scale") if each in fields] * 6])
        np.savez(tmp_path / "a.npz", **fields | {name: changed(fields[name], chance)})
        use(tmp_path / "a.npz")
