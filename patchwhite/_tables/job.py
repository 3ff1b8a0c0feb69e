"""Whitening plain data matrices, in memory or from a table's file."""

import operator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from patchwhite._arrays import Array, as_numbers, block_rows, float_type, refuse_non_finite, spans
from patchwhite._engine import limits
from patchwhite._engine.options import matrix_settings
from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._io.config import Config
from patchwhite._io.folder import output_folder
from patchwhite._io.records import write_config, write_csv
from patchwhite._io.rows import NpyRows
from patchwhite._moments import Moments
from patchwhite._report import TABLE_REPORT
from patchwhite._report.summary import summarize
from patchwhite._tables.read import Table, TableOptions, read_table
from patchwhite._threads import in_order, merge_tree, task_rows
from patchwhite.model import Model, fit_model
from patchwhite.settings import MATRIX_NAMES, FitSettings, Settings
from patchwhite.stages.whiten import Evidence

CSV_BYTES_PER_VALUE = 22


def fit_matrix(x: ArrayLike, *, config: Config = None, **settings: Unpack[FitSettings]) -> Model:
    """Fit a whitening to a (samples, features) matrix, with no patch steps and no rescaling.

    The matrix is read block by block, so it may be a memory map larger than memory.

    >>> fit_matrix([[2, 0], [-2, 0], [0, 1], [0, -1]]).eigenvalues
    array([2. , 0.5])
    """
    job = matrix_settings(config, settings)
    return fit_model(matrix_evidence(x, job["workers"]), job)


def matrix_evidence(x: ArrayLike, workers: int | None) -> Evidence:
    matrix = as_numbers(x, "the matrix")
    if matrix.ndim != 2 or not matrix.size:
        raise PatchwhiteError(f"the matrix must be (samples, features), not of shape {matrix.shape}")
    count, width = matrix.shape
    limits.check_fit(width, "use fewer features, and check that the samples are in rows")

    def measure(rows: slice) -> Moments:
        blocks = max(1, (rows.stop - rows.start) // block_rows(width))  # a short last block is not worth its product
        moments = Moments.of(np.array_split(matrix[rows], blocks), np.float64)
        if not moments.finite:
            refuse_non_finite(matrix[rows], rows.start)
            raise PatchwhiteError("the matrix has values too large to square: rescale it")
        return moments

    with in_order(measure, task_rows(count, width), workers) as parts:
        moments = merge_tree(parts, operator.add)
    stored = matrix.dtype if matrix.dtype.kind == "f" else float_type(matrix)
    return Evidence(moments, float(np.finfo(stored).eps))


def whiten_table(
    path: Path, options: TableOptions, job: Settings, model: Model | None, out: Path, overwrite: bool, figures: bool
) -> dict[str, Any]:
    """Whiten a table's file into an output folder. Returns the summary."""
    files = ["whitened.npy", "whitened.csv", "model.npz", "config.toml", *(TABLE_REPORT if figures else [])]
    with output_folder(out, overwrite, files) as folder:
        folder.protect([path])
        applied = model is not None
        table = read_table(path, options, len(model.mean) if model else None)
        size = table.values.size * (8 + CSV_BYTES_PER_VALUE)
        limits.check_disk(size, folder.path, "write to a larger disk")
        if model is None:
            evidence = matrix_evidence(table.values, job["workers"])
            model = fit_model(replace(evidence, feature_names=table.names), job)
        table = _in_model_order(table, model)
        white = _write_whitened(model, table.values, folder.new / "whitened.npy", job["workers"])
        write_csv(table, _output_names(table, model), white, folder.new / "whitened.csv")
        model.save(folder.new / "model.npz")
        settings = {name: value for name, value in job.items() if name in MATRIX_NAMES}
        write_config(settings | asdict(options), folder.new / "config.toml", applied=applied)
        counts = {"n_rows": len(white), "text_columns": [name for name, _ in table.labels]}
        summary = counts | summarize(model) | {"skipped": []}
        if figures:
            from patchwhite._report.tables import write_table_report

            write_table_report(folder.new, model, table, summary, settings)
        del white  # Windows cannot move a file that is mapped
        return folder.finish(summary)


def _in_model_order(table: Table, model: Model) -> Table:
    """Where both have names, columns are matched by name."""
    fitted = model.evidence.feature_names
    if table.values.shape[1] != len(model.mean):
        raise PatchwhiteError(
            f"the table has {table.values.shape[1]} columns of numbers, and the model needs {len(model.mean)}"
        )
    if not (fitted and table.names) or fitted == table.names:
        return table
    if set(fitted) != set(table.names) or len(set(fitted)) < len(fitted):
        raise PatchwhiteError(
            f"the table's columns ({some_of(table.names, 8)}) are not the model's ({some_of(fitted, 8)}): "
            "name them alike"
        )
    return Table(table.values[:, [table.names.index(name) for name in fitted]], fitted, table.labels)


def _write_whitened(model: Model, values: Array, path: Path, workers: int | None) -> Array:
    first = model.transform(values[:1])
    file = NpyRows.create(path, (len(values), first.shape[1]), first.dtype)
    for rows in spans(len(values), 16 * block_rows(values.shape[1])):
        refuse_non_finite(values[rows], rows.start)
        file[rows] = model.transform(values[rows], workers=workers)
    white: Array = np.load(path, mmap_mode="r")
    return white


def _output_names(table: Table, model: Model) -> list[str]:
    if model.keeps_layout:
        return list(table.names) or [f"x{place + 1}" for place in range(len(model.mean))]
    return [f"PC{place + 1}" for place in range(model.kept.start, model.kept.stop)]
