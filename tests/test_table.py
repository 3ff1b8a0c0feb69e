"""Tables as people save them."""

import csv
import gzip
import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from helpers import TOY, close, contents, covariance, refused
from hypothesis import given
from hypothesis import strategies as st

import patchwhite as pw
from patchwhite import plots
from patchwhite._inputs.config import TableOptions
from patchwhite._tables import body, cells
from patchwhite._tables.parse import parse_table

VALUES = [[1.5, -2], [3.25, 4], [1000.5, 7]]
NAMES = ["Oslo", "New York", "Köln"]


def parsed(text, **options):
    return parse_table(text, TableOptions(**options))


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2\n3.25 4\n1000.5 7",
        "  1.5   -2 \r\n\r\n 3.25\t4\r\n1.0005e+03 \t 7\r\n",
        "1,5 -2\n3,25 4\n1000,5 7",
        "1.5, -2\r3.25, 4\r1000.5, 7\r",
        'a,b\n1.5,-2\n3.25,4\n"1,000.5",7',
        "sep=;\na;b;\n1,5;-2;\n;;\n3,25;4;\n1.000,5;7;",
        "My results, 2026\n\na\tb\n1.5\t\N{MINUS SIGN}2\n3.25\t4\n1000.5\t7",
        "Survey 2024 of the north\na b\n1.5 -2\n3.25 4\n1000.5 7",
        "Survey 2024\na b\n1.5 -2\n3.25 4\n1000.5 7",
        "Title,\n,\na,b\n1.5,-2\n3.25,4\n1000.5,7",
        "# a b\n1.5 -2\n3.25 4\n1000.5 7",
        'a,b\n"1,5",-2\n"3,25",4\n"1000,5",7',
        ",0,1\n0,1.5,-2\n1,3.25,4\n2,1000.5,7",
        '"a" "b"\n"1" 1.5 -2\n"2" 3.25 4\n"3" 1000.5 7',
        "day,a,b\n2024-01-05,1.5,-2\n2024-01-06,3.25,4\n2024-01-07,1000.5,7",
    ],
)
def test_spellings_of_one_table(text):
    assert parsed(text).values.tolist() == VALUES


@given(st.integers(0, 99), st.sampled_from(",;\t "), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_any_mix_of_habits(seed, separator, commas, header, names, title):
    rng = np.random.default_rng(seed)
    values = np.round(rng.standard_normal((rng.integers(3, 9), rng.integers(2, 5))) * 100, 2)
    rows = [
        [f"{value:.2f}".replace(".", "," if commas and separator != "," else ".") for value in row] for row in values
    ]
    rows = [[f"col{place}" for place in range(values.shape[1])]] * header + rows
    rows = [[f"n{index}"] * names + row for index, row in enumerate(rows)]
    table = parsed("Results\n\n" * title + "\n".join(map(separator.join, rows)))
    assert np.array_equal(table.values, values)
    assert (bool(table.names), bool(table.labels)) == (header, names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,\n5,6", r"row 2 \(line 3\), column 2 \(b\) is empty"),
        ("a\tb\tc\n1\t2\t3\n3\t\t4\n5\t6\t7", r"row 2 .* column 2 .* is empty"),
        ("a,b\n1,2\n3,4o\n5,6", r"row 2 .* column 2 .* '4o'"),
        ("a,b\n1,x\n3,y\n5,6", r"row 1 .* column 2 .* 'x'"),
        ("a,b\nx,y\n3,4\n5,6", r"row 1 .* column 1 .* 'x'"),
        ("1.2x,3\n3,4\n5,6", r"row 1 .* column 1 .* '1.2x'"),
        ("n,a,b\nOslo,,\nRome,3,4\nBonn,5,6", r"row 1 .* column 2 .* is empty"),
        ("Oslo,,\nRome,3,4\nBonn,5,6", r"row 1 .* column 2 is empty"),
        ("NA,NA\n3,4\n5,6", r"row 1 .* missing"),
        ("a,b\n1,nan\n3,4\n5,6", r"row 1 .* column 2 .* missing"),
        ("a,b\n1,5%\n3,6%\n5,7%", r"column 2 .* '5%'"),
        ("1 2 3\n4 5\n6 7 8", "line 2 has 2"),
        ("1 2\n4 5 6\n6 7 8", "line 1 has 2"),
        ("a;b\n1,234;2,345\n3,456;4,567", "--decimal"),
        ("n,2019,2020\na,1.5,2\nb,3,4", "--header"),
        ("n,a,b\nx,1,5\ny,3,4\nTotal,40,90", "line 4 .* --drop-last 1"),
        ('a,b,c\n1,2,x\n3,4,"y\n5,6,z\n7,9,w', "line 3 has a quote that is not closed"),
        ("a,b\nkg,cm\n3,4\n5,6\n9,1", "'kg'.* --drop-first 1"),
        ("a,b\n3,4\n5,6\n9,1\nSource: us", "line 5 has 1 .* --drop-last 1"),
        ("a\tb\n734\t5\n1.234\t6\n2.810\t9", "'2.810'.* --decimal"),
        ("123,45 678,90\n234,56 789,01", "'45 678' could be .* --decimal"),
        ("n,a\nOslo,tbd\nRome,3\nBonn,5", r"row 1 .* column 2 .* 'tbd'"),
        ("", "no numbers"),
    ],
)
def test_faults_are_named(text, message):
    with refused(message):
        parsed(text)


def test_options_settle_ambiguity():
    assert parsed(",0,1\n0,0,1\n1,1,1\n2,0,0").values.tolist() == [[0, 1], [1, 1], [0, 0]]
    assert parsed("123,45 678,90\n234,56 789,01", decimal="comma").values[0, 1] == 678.9
    assert parsed("1,234;2,345\n3,456;4,567", decimal="comma").values[0, 0] == 1.234
    assert parsed("n,2019,2020\na,1.5,2\nb,3,4", header=True).names == ("2019", "2020")
    assert len(parsed("n,2019,2020\na,1.5,2\nb,3,4", header=False).values) == 3
    assert parsed("id,a\n7,1.5\n8,2", labels=["id"]).labels == [("id", ["7", "8"])]


def as_text(rows, spelling="%.4f", separator=","):
    return "".join(separator.join(spelling % value for value in row) + "\n" for row in rows)


NOISE = np.random.default_rng(1).standard_normal((40, 3)).round(4)
COUNTS = np.random.default_rng(2).integers(0, 4000, (40, 3))
PLAIN = as_text(NOISE)


def beside(first, rows=NOISE):
    return "".join(f"{cell},{line}\n" for cell, line in zip(first, as_text(rows).split(), strict=True))


NAMED = beside(f"s{row}" for row in range(40))
SUM, MEAN, SD = (as_text([row], "%.3f") for row in (NOISE.sum(0), NOISE.mean(0), NOISE.std(0, ddof=1)))
WORKING_DAYS = [45292 + day for day in range(56) if day % 7 < 5]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("sample,450,550,670\n" + NAMED, "header: line 1"),
        ("id,450,550,670\n" + beside(range(40)), "header: line 1"),
        ("Survey\n\nn,a,b,c\n" + NAMED, "above the data: line 1"),
        (f"n,a,b,c\n{NAMED}\nMean,{MEAN}SD,{SD}", "line 43 .* line 44"),
        (f"n,a,b,c\n{NAMED}min,{as_text([NOISE.min(0)])}max,{as_text([NOISE.max(0)])}", "line 42 .* line 43"),
        (f"n,a,b,c\nTotal,{SUM}{NAMED}", "line 2 .*Total"),
        (f"Total,{SUM}{NAMED}", "line 1 .*Total"),
        (f"id,a,b,c\n{beside(range(40))}TOTAL:,{SUM}", "line 42"),
        ("Unnamed: 0,a,b,c\n" + beside(range(40)), "Unnamed: 0"),
        ("PatientID,a,b,c\n" + beside(COUNTS[:, 0].argsort() * 7), "PatientID"),
        ("date,a,b,c\n" + beside(WORKING_DAYS), "date"),
    ],
    ids=lambda text: text[:12],
)
def test_what_both_name_and_numbers_give_away_is_left_out_and_told(text, told):
    table = parsed(text)
    assert np.array_equal(table.values, NOISE)
    assert all(len(column) == 40 for _, column in table.labels)
    assert re.search(told, " ".join(table.findings))


@pytest.mark.parametrize(
    ("text", "values", "as_data"),
    [
        ("400.0,410.0,420.0\n" + PLAIN, NOISE, (41, 3)),
        ("443.2,561.7,665.1\n" + PLAIN, NOISE, (41, 3)),
        ("0.1,0.2,0.5\n" + PLAIN, NOISE, (41, 3)),
        ("0,1,2\n" + as_text(COUNTS % 10, "%d"), COUNTS % 10, (41, 3)),
        ("1990,2000,2015\n" + as_text(COUNTS, "%d"), COUNTS, (41, 3)),
        ("600,500,400\n" + as_text(COUNTS, "%d"), COUNTS, (41, 3)),
        ("blue,green,red\n450,550,670\n" + PLAIN, NOISE, (41, 3)),
        (PLAIN + SUM, NOISE, (41, 3)),
        (PLAIN + MEAN + SD, NOISE, (42, 3)),
        ("a,b,c\n" + SUM + PLAIN, NOISE, (41, 3)),
        (as_text([*COUNTS, COUNTS.sum(0)], "%d"), COUNTS, (41, 3)),
        (f"{NAMED}Mittelwert,{MEAN}", NOISE, (41, 3)),
        (f"{NAMED}Average,0.1234,0.3456,0.2345", NOISE, (41, 3)),
        (f"{NAMED}Mean,{MEAN}SD,{SD}CV,1.1,2.2,-3.3", NOISE, (43, 3)),
        (beside(range(1, 41)), NOISE, (40, 4)),
        ("Tag,a,b,c\n" + beside(WORKING_DAYS), NOISE, (40, 4)),
        ("t,a,b,c\n" + beside(np.arange(40) / 10), NOISE, (40, 4)),
        ("group_id,a,b,c\n" + beside(COUNTS[:, 0] % 5), NOISE, (40, 4)),
    ],
    ids=lambda text: text[:12] if isinstance(text, str) else "",
)
def test_one_sign_asks_and_each_flag_answers(command, tmp_path, text, values, as_data):
    Path("a.csv").write_text(text)
    question = command("table", "a.csv", status=2)
    not_data, data = re.findall(r"--[a-z-]+(?: \d)?", question)
    command("table", "a.csv", *not_data.split(), "-o", "without", "--no-figures")
    close(pw.load("without").inverse_transform(np.load("without/whitened.npy")), values)
    command("table", "a.csv", *data.split(), "-o", "with", "--no-figures")
    assert np.load("with/whitened.npy").shape == as_data
    for first in ("with", "without"):
        command("table", "a.csv", "-c", f"{first}/config.toml", "-o", "again", "--no-figures", "--overwrite")
        assert contents(tmp_path / "again") == contents(tmp_path / first)


def test_samples_in_columns_are_held_to_the_same_rule():
    with refused("column 41 may not be a sample"):
        parsed(as_text(np.vstack([NOISE, NOISE.sum(0)]).T), samples="columns")
    by_first = NOISE[NOISE[:, 0].argsort()] + [9000, 0, 0]
    close(parsed(as_text(by_first.T), samples="columns").values, by_first.T)


@pytest.mark.parametrize("name", ["wine", "iris", "digits", "diabetes", "breast_cancer", "linnerud"])
def test_known_tables_are_not_asked_about(name):
    data = getattr(pytest.importorskip("sklearn.datasets"), f"load_{name}")()
    for values in (data.data, data.data[data.data.sum(axis=1).argsort()[::-1]]):
        for header in ("", ",".join(data.feature_names) + "\n"):
            table = parsed(header + as_text(values, "%.10g"))
            close(table.values, values)
            assert not table.findings


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_are_not_asked_about(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(20, 80), rng.integers(2, 7)
    size = 1 + rng.pareto(1, (shape[0], 1))
    for values, spelling in [
        (rng.integers(1, 6, shape), "%d"),
        (rng.integers(0, 256, shape), "%d"),
        (rng.poisson(size, shape), "%d"),
        (size * rng.lognormal(0, 0.3, shape), "%g"),
        (rng.standard_cauchy(shape), "%.18e"),
        (rng.standard_normal(shape).cumsum(axis=0) + 50, "%.3f"),
    ]:
        order = values[:, 0].argsort()
        for rows in (values, values[order], values[order[::-1]]):
            assert parsed(as_text(rows, spelling, "\t")).values.shape == shape


def test_words_of_a_summary_may_be_ordinary_labels():
    for labels in (["average", "good"] * 19 + ["poor", "average"], ["SD", *(f"s{row}" for row in range(38)), "Max"]):
        assert np.array_equal(parsed(beside(labels)).values, NOISE)


def test_a_person_called_max_is_never_left_out():
    with refused("--drop-last 0"):
        parsed(beside([*(f"s{row}" for row in range(40)), "Max"], [*COUNTS % 5 + 1, [5, 5, 5]]))


def test_a_config_gives_columns_as_a_list(command):
    Path("a.csv").write_text("a,b,c\n" + PLAIN)
    Path("a.toml").write_text('labels = "a"')
    assert 'labels = ["a"]' in command("table", "a.csv", "-c", "a.toml", status=2)


def test_a_quote_may_follow_a_space():
    assert parsed('a, n\n1.5, "x"\n4, "y"\n2, "z"').labels == [("n", ["x", "y", "z"])]


def test_a_model_settles_its_own_columns(command):
    Path("a.csv").write_text("id,a,b,c\n" + beside(range(40)))
    for flags, width in (([], 3), (["--features", "id"], 4)):
        command("table", "a.csv", *flags, "-o", "fit", "--no-figures", "--overwrite")
        printed = command("table", "a.csv", "--model", "fit", "-o", "new", "--no-figures", "--overwrite")
        assert np.load("new/whitened.npy").shape == (40, width)
        assert ("--features 1" in printed) == (width == 3)


@pytest.mark.parametrize("cell", ["", "NA"])
def test_a_named_column_without_values_is_carried_along(cell):
    table = parsed("notes,a,b,c\n" + beside([cell] * 40))
    assert (table.labels, table.names) == ([("notes", [cell] * 40)], ("a", "b", "c"))


def test_rows_that_the_sample_misses_still_count(rng):
    lines = as_text(rng.integers(0, 999, (3000, 2)), "%d", "\t").splitlines()
    row = max(set(range(2000)) - set(cells.sample_of(3000)))

    def with_row(text, end=""):
        return (
            "a\tb"
            + end.replace("\t", "\tc")
            + "\n"
            + "\n".join(text if at == row else line + end for at, line in enumerate(lines))
        )

    assert parsed(with_row("1,5\t2")).values[row].tolist() == [1.5, 2]
    for text, message in [
        (with_row("1.234\t2"), "--decimal"),
        (with_row("1\tinf"), f"line {row + 2}.* column 2"),
        (with_row("1\t2\t3"), f"line {row + 2} has 3"),
        (with_row("1\t2\t3", "\t"), r"row 1 .*\(c\) is empty"),
    ]:
        with refused(message):
            parsed(text)


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("mark", ".,")
def test_plain_bodies_need_no_cell_by_cell_work(monkeypatch, separator, mark):
    monkeypatch.setattr(cells, "BLOCK_CELLS", 50)
    monkeypatch.setattr(body, "numbers_in", None)
    names = [f'St. Mary, "Köln"; {row}\nnorth' for row in range(40)]
    rows = [
        [name, *(f"{value:.4f}".replace(".", mark) for value in row)] for name, row in zip(names, NOISE, strict=True)
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["n", "a", "b", "c"], *rows])
    table = parsed(text.getvalue())
    assert np.array_equal(table.values, NOISE)
    assert table.labels == [("n", names)]


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "рост"), ("cp1250", "výška"), ("gbk", "身高"), ("shift_jis", "長さ、表")]
)
def test_other_encodings_are_said(command, encoding, name):
    Path("a.csv").write_bytes(f"{name},b,c\n{PLAIN}".encode(encoding))
    assert "--encoding" in command("table", "a.csv", "-o", "unsaid", "--no-figures")
    assert "--encoding" not in command("table", "a.csv", "--encoding", encoding, "-o", "said", "--no-figures")
    command("table", "a.csv", "-c", "said/config.toml", "-o", "again", "--no-figures")
    assert Path("again/whitened.csv").read_text("utf-8-sig").startswith(f'"{name}","b"')
    assert "not in utf-8" in command("table", "a.csv", "--encoding", "utf-8", status=2)
    assert "unknown encoding" in command("table", "a.csv", "--encoding", "hex", status=2)


def test_other_files_say_what_they_are(command, images):
    with zipfile.ZipFile("a.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    for name, data, what in [
        ("a.rda", gzip.compress(b"RDX3\nX\n"), "R data.*write.csv"),
        ("a.csv.gz", gzip.compress(PLAIN.encode()), "gzip: unpack"),
        ("b.xlsx", Path("a.xlsx").read_bytes(), "spreadsheet.*CSV"),
        ("a.mp4", b"\0\0\0\x18ftypisom", "video.*run"),
        ("a.csv", b"PAR1\x15\x04", "Parquet.*CSV"),
        ("a.csv", (images / "camera.png").read_bytes(), "picture.*run"),
        ("a.pkl", pickle.dumps(NOISE), "pickle"),
        ("a.jsonl", b'{"a": 1, "b": 2}\n' * 9, "JSON"),
        ("a.csv", PLAIN.encode("utf-16-le"), "not text.*utf-16-le"),
    ]:
        Path(name).write_bytes(data)
        assert re.search(what, command("table", name, status=2))
    for header in ("BMI,b,c", "P1 P2 P3", "PAR1,PAR2,PAR3"):
        Path("a.csv").write_text(header + "\n" + PLAIN.replace(",", header[-3] if " " in header else ","))
        assert "40 rows of 3" in command("table", "a.csv", "--no-figures", "--overwrite")


def test_a_released_config_repeats_its_run(command):
    released = Path(__file__).parent / "released/format-1-table"
    np.savetxt("a.txt", TOY + 5)
    command("table", "a.txt", "-c", released / "config.toml", "-o", "out", "--no-figures")
    close(np.load("out/whitened.npy"), np.load(released / "whitened.npy"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_carried_and_stays_text(command, tmp_path, encoding):
    text = 'city;=a;b\nKöln;1,5;2\n=1+cmd|x;3;-4\n"@A; B";5;9\n'
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    command("table", "a.csv", "-o", "out", "--no-figures")
    header, *rows = csv.reader((tmp_path / "out/whitened.csv").read_text("utf-8-sig").splitlines())
    assert header == ["city", "'=a", "b"]
    assert [row[0] for row in rows] == ["Köln", "'=1+cmd|x", "'@A; B"]
    assert np.array_equal(np.array([row[1:] for row in rows], float), np.load("out/whitened.npy"))
    close(covariance(np.load("out/whitened.npy")), np.eye(2))


@pytest.mark.parametrize("name", ["a.txt", "a.npy", "a.mat"])
def test_wide_tables_ask_where_the_samples_are(command, rng, name):
    x = rng.random((3, 40))
    {"a.txt": np.savetxt, "a.npy": np.save, "a.mat": lambda file, x: scipy.io.savemat(file, {"x": x})}[name](name, x)
    assert "--samples" in command("table", name, status=2)
    command("table", name, "--samples", "columns", "--no-figures")
    close(np.load("patchwhite-out/whitened.npy"), pw.fit_matrix(x.T).transform(x.T))


def test_a_model_matches_columns_by_name(command, tmp_path):
    for name, text in {"train": "a,b\n1,2\n3,9\n4,1", "swapped": "b,a\n9,3", "other": "a,c\n3,9"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    command("table", "train.csv", "-o", "train", "--no-figures")
    command("table", "swapped.csv", "--model", "train/model.npz", "-o", "test")
    close(np.load("test/whitened.npy"), np.load("train/whitened.npy")[1:2])
    assert "not the model's" in command("table", "other.csv", "--model", "train/model.npz", status=2)


def test_the_ufldl_exercise_in_2d(command, data):
    command("table", data / "tables/pcaData.txt", "--samples", "columns", "--epsilon", 1e-5, "-o", "out")
    model, x = pw.load("out"), np.loadtxt(data / "tables/pcaData.txt")
    close(model.eigenvalues, [0.16071768, 0.01528232], 1e-8)
    mean = x.mean(axis=1, keepdims=True)
    x = x - mean
    u, s, _ = np.linalg.svd(x @ x.T / 45)
    u *= np.sign(u[0])
    pca_white = np.diag(1 / np.sqrt(s + 1e-5)) @ u.T @ x
    expected = [x + mean, u.T @ x, u[:, :1] @ u[:, :1].T @ x + mean, pca_white, u @ pca_white]
    x = x + mean
    computed = [
        model.inverse_transform(np.load("out/whitened.npy")),
        model.rotate(x.T),
        model.replace(components=1).reconstruct(x.T),
        model.replace(method="pca").transform(x.T),
        np.load("out/whitened.npy"),
    ]
    close(model.components, u.T)
    for axes, array, formula in zip(plots.scatter(model, x.T).axes, computed, expected, strict=True):
        close(array, formula.T)
        close(axes.collections[0].get_offsets(), formula.T)


def test_the_places_table(command, data, tmp_path):
    command("table", data / "tables/places.txt", "--method", "pca-cor", "-o", "out")
    model, white = pw.load("out"), np.load("out/whitened.npy")
    close(100 * model.eigenvalues[:4] / 9, [37.87, 13.49, 12.68, 10.23], 0.005)
    close(covariance(white), np.eye(9), 1e-12)
    close(model.inverse_transform(white), np.loadtxt(data / "tables/places.txt"))
    assert json.loads((tmp_path / "out/summary.json").read_text())["n_rows"] == 329


@pytest.mark.parametrize(("name", "statistic"), [("East Total", np.sum), ("Subtotal", np.sum), ("Average", np.mean)])
def test_subtotals_are_not_whitened(rng, name, statistic):
    values = rng.normal(50, 9, (40, 3))
    rows = [[f"shop {index}", *(f"{each:.2f}" for each in row)] for index, row in enumerate(values)]
    rows[12] = [name, *(f"{each:.2f}" for each in statistic(values[:12], axis=0))]
    text = "shop,a,b,c\n" + "\n".join(map(",".join, rows))
    with refused("line 14 .* sums up the rows above it"):
        parsed(text)
    assert len(parsed(text, drop_last=0).values) == 40
    assert len(parsed(text.replace(name, "shop").replace("shop 20", name)).values) == 40
