"""Tables as people save them."""

import csv
import json

import numpy as np
import pytest
import scipy.io
from helpers import close, covariance, refused
from hypothesis import given
from hypothesis import strategies as st

import patchwhite as pw
from patchwhite import plots
from patchwhite._tables.read import parse_table

VALUES = [[1.5, -2], [3.25, 4], [1000.5, 7]]
NAMES = ["Oslo", "New York", "Köln"]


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
    assert parse_table(text).values.tolist() == VALUES


@given(st.integers(0, 99), st.sampled_from(",;\t "), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_any_mix_of_habits(seed, separator, commas, header, names, title):
    rng = np.random.default_rng(seed)
    values = np.round(rng.standard_normal((rng.integers(3, 9), rng.integers(2, 5))) * 100, 2)
    rows = [
        [f"{value:.2f}".replace(".", "," if commas and separator != "," else ".") for value in row] for row in values
    ]
    rows = [[f"col{place}" for place in range(values.shape[1])]] * header + rows
    rows = [[f"n{index}"] * names + row for index, row in enumerate(rows)]
    table = parse_table("Results\n\n" * title + "\n".join(map(separator.join, rows)))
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
        ("a,b\n1,NA\n3,NA\n5,NA", r"row 1 .* column 2 .* missing"),
        ("a,b\n1,nan\n3,4\n5,6", r"row 1 .* column 2 .* missing"),
        ("a,b\n1,5%\n3,6%\n5,7%", r"column 2 .* '5%'"),
        ("1 2 3\n4 5\n6 7 8", "line 2 has 2"),
        ("1 2\n4 5 6\n6 7 8", "line 1 has 2"),
        ("a;b\n1,234;2,345\n3,456;4,567", "--decimal"),
        ("n,2019,2020\na,1.5,2\nb,3,4", "--header"),
        ("n,a,b\nx,1,5\ny,3,4\nTotal,4,9", "line 4 .* not a sample"),
        ("123,45 678,90\n234,56 789,01", "'45 678' could be .* --decimal"),
        ("n,a\nOslo,tbd\nRome,3\nBonn,5", r"row 1 .* column 2 .* 'tbd'"),
        ("", "no numbers"),
    ],
)
def test_faults_are_named(text, message):
    with refused(message):
        parse_table(text)


def test_options_settle_ambiguity():
    assert parse_table("123,45 678,90\n234,56 789,01", decimal=",").values[0, 1] == 678.9
    assert parse_table("1,234;2,345\n3,456;4,567", decimal=",").values[0, 0] == 1.234
    assert parse_table("n,2019,2020\na,1.5,2\nb,3,4", header=True).names == ("2019", "2020")
    assert len(parse_table("n,2019,2020\na,1.5,2\nb,3,4", header=False).values) == 3
    assert parse_table("id,a\n7,1.5\n8,2", labels=["id"]).labels == [("id", ["7", "8"])]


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
