"""Parquet tables with a column of encoded images."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from patchwhite._errors import PatchwhiteError, needs_extra, some_of
from patchwhite._formats.files import File, Store
from patchwhite._formats.open_files import kept_open
from patchwhite._inputs.archives.members import MISSING, Contents, Member
from patchwhite._inputs.columns import IMAGE_COLUMNS, Columns, label_column
from patchwhite._inputs.labels import distinct_names, named


@dataclass(frozen=True)
class _Parquet(Store):
    """A member's address is its row group and its row within that."""

    archive: File
    column: str

    @contextmanager
    def opened(self) -> Iterator[_Cursor]:
        with _table(self.archive) as table:
            yield _Cursor(table, self.column)

    def read(self, file: File) -> bytes:
        with kept_open(self, self.opened) as cursor:
            data = cursor.cell(*file.address)
        if data:
            return data
        raise ValueError(f"its cell in the column '{self.column}' is null")


class _Cursor:
    """Moves forward through a row group, which may be far larger than memory should hold."""

    def __init__(self, table: Any, column: str) -> None:
        self.table = table
        self.column = column
        self.group = -1
        self.first = 0
        self.cells: list[bytes | None] = []

    def cell(self, group: int, row: int) -> bytes | None:
        if group != self.group or row < self.first:
            self.batches = self.table.iter_batches(32, [group], [self.column], use_threads=False)
            self.group = group
            self.first = 0
            self.cells = []
        while row >= self.first + len(self.cells):
            self.first = self.first + len(self.cells)
            self.cells = _bytes_in(next(self.batches).column(0))
        return self.cells[row - self.first]


def _bytes_in(column: Any) -> list[bytes | None]:
    """Each cell's bytes. Hugging Face's cells are records, with those in the field of that name."""
    if not column.type.num_fields:
        return list(column.to_pylist())
    field = column.type.get_field_index("bytes")
    if field < 0:
        return [None] * len(column)
    return list(column.flatten()[field].to_pylist())


@contextmanager
def _table(archive: File) -> Iterator[Any]:
    with needs_extra("parquet", f"reading {archive.name}"):
        from pyarrow.parquet import ParquetFile

    with archive.open() as stream, ParquetFile(archive.path or stream, buffer_size=2**20, pre_buffer=False) as table:
        yield table


def list_parquet(archive: File, columns: Columns, contents: Contents) -> None:
    with _table(archive) as table:
        schema = table.schema_arrow
        store = _Parquet(archive, _image_column(archive.name, schema, columns.image))
        column = label_column(tuple(schema.names), columns, archive.name)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        if isinstance(features.get(column), dict):
            contents.classes = distinct_names(features[column].get("names", ()))
        for group in range(table.num_row_groups):
            rows = table.metadata.row_group(group).num_rows
            labels = table.read_row_group(group, [column]).column(0).to_pylist() if column else [None] * rows
            for row, label in enumerate(labels):
                file = File(f"{archive.name}[{len(contents.members)}]", store, (group, row))
                own = MISSING if column and label is None else named(label, contents.classes)
                contents.members.append(Member(file, own))


def _image_column(name: str, schema: Any, variable: str | None) -> str:
    binary = [each.name for each in schema if re.match(r"(struct<.*bytes: )?(large_)?binary", str(each.type))]
    called_so = [each for each in binary if each == variable] or [each for each in binary if each in IMAGE_COLUMNS]
    if len(called_so or binary) != 1 or (variable and variable not in binary):
        choice = f"set variable to one of {some_of(binary, 8)}" if binary else "give a table of encoded images"
        raise PatchwhiteError(f"{name} has {len(binary)} columns that could hold images: {choice}")
    return str((called_so or binary)[0])
