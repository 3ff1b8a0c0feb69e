"""A table's file: what kind it is, its text, and where its samples are."""

import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE
from pathlib import Path

from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._formats import ARRAY_SUFFIXES, SIGNATURES
from patchwhite._formats.array_files import read_array
from patchwhite._inputs.config import TableOptions, decoded
from patchwhite._tables.parse import Table, parse_table

__all__ = ["Table", "read_table"]

AS_CSV = "save the table as CSV"
# By their suffix and a space, then their first bytes.
NOT_TABLES = {
    rb"\.(rda|rdata|rds) |\S* RD[AXB]\d\n": "an R data file: load it in R, and save the table with write.csv",
    rb"\.(xls[xmb]|ods|numbers) |\S* \xd0\xcf\x11\xe0": f"a spreadsheet: {AS_CSV}",
    rb"\S* \Z": "empty",
    rb"\S* PAR1[\0-\x08\x15]": "a Parquet file: save the table as CSV, as with pandas.read_parquet(...).to_csv(...)",
    rb"\S* (ARROW1|FEA1)\0": f"an Arrow or Feather file: {AS_CSV}",
    rb"\S* SQLite format": f"an SQLite database: {AS_CSV}",
    rb"\S* \x80[\x02-\x05]": f"a Python pickle, which is never opened: {AS_CSV}",
    rb"\S* \x1f\x8b": "compressed with gzip: unpack it first",
    rb"\S* (PK\x03\x04|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|.{257}ustar)": "an archive: unpack it first",
    rb"\S* (\x93NUMPY|\x89HDF|MATLAB \d\.\d MAT)": "a misnamed array file: end its name in .npy, .h5 or .mat",
    rb"\S* %PDF-": f"a PDF document: {AS_CSV}",
    rb"\S* (\xef\xbb\xbf)?\s*(\{\s*\"|\[\s*[\[{])": f"JSON: {AS_CSV}",
    rb"\S* (\xef\xbb\xbf)?\s*(?i:<(\?xml|!doctype|html|table))": f"HTML or XML: {AS_CSV}",
}


def read_table(path: Path, options: TableOptions, variable: str | None = None, width: int | None = None) -> Table:
    """`width` is the number of features that a model expects, which tells a short table's orientation."""
    if not os.path.isfile(path):
        raise PatchwhiteError(
            f"{path} is a folder: name a table in it" if os.path.isdir(path) else f"no such file: {path}"
        )
    if path.suffix.lower() in ARRAY_SUFFIXES:
        for name in ("header", "drop_first", "drop_last", "labels"):
            if getattr(options, name):
                raise PatchwhiteError(f"--{name.replace('_', '-')} is for text tables, not for {path}: leave it out")
        table = Table(read_array(path, variable))
    else:
        table = _read_text(path, options, width)
    if table.values.ndim != 2:
        raise PatchwhiteError(f"{path} has shape {table.values.shape}: a table needs two axes")
    rows, columns = table.values.shape
    if options.samples is None and rows < columns and columns != width:
        raise PatchwhiteError(
            f"{path} has {rows} rows and {columns} columns: say which are the samples, "
            "with --samples rows or --samples columns"
        )
    return _transposed(table) if options.samples == "columns" else table


def _read_text(path: Path, options: TableOptions, width: int | None) -> Table:
    try:
        text, encoding = _text_of(path, options.encoding)
    except OSError as error:
        raise PatchwhiteError(f"cannot read {path}: {error.strerror}") from error
    try:
        table = parse_table(text, options, width)
    except PatchwhiteError as error:
        raise PatchwhiteError(f"{path}: {error}") from None
    if not (options.encoding or encoding.startswith("utf")):
        table.findings.append(
            f"The file is not Unicode, so it is read as {encoding}. If names look wrong, give --encoding."
        )
    return table


def _text_of(path: Path, encoding: str | None) -> tuple[str, str]:
    with path.open("rb") as file:
        head = file.read(1024)
    for pattern, what in NOT_TABLES.items():
        if re.match(pattern, ascii(path.suffix.lower())[1:-1].replace(" ", "").encode() + b" " + head, re.DOTALL):
            raise PatchwhiteError(f"{path} is {what}")
    if re.search(rb"[\0-\x08]", head) and not head.startswith((BOM_UTF16_LE, BOM_UTF16_BE, BOM_UTF32_BE)):
        if match := SIGNATURES.match(head):  # only now: a header may begin with BM or P1
            what = "a video" if match.lastgroup == "video" else "a picture"
            raise PatchwhiteError(f"{path} is {what}: give it to patchwhite run")
        if not encoding:
            raise PatchwhiteError(f"{path} is not text: {AS_CSV} or, if it is UTF-16, give --encoding utf-16-le")
    if not encoding:
        return decoded(path.read_bytes())
    try:
        return path.read_text(encoding).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}"), encoding
    except UnicodeError as error:
        raise PatchwhiteError(f"{path} is not in {encoding} ({error}): give another --encoding") from None
    except LookupError, ValueError:
        raise PatchwhiteError(f"unknown encoding '{encoding}': give one such as cp1251, gbk or shift_jis") from None


def _transposed(table: Table) -> Table:
    """The first text column names the features, and the header names the samples."""
    names = next((tuple(cells) for _, cells in table.labels if any(cells)), ())
    others = [name or "(unnamed)" for name, cells in table.labels if tuple(cells) != names]
    findings = list(table.findings)
    if others:
        findings.append(f"Left out, as the samples are in columns: the text of {some_of(others)}.")
    return Table(table.values.T, names, [("sample", list(table.names))] if table.names else [], findings)
