"""Whitening a table's file into an output folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict

from patchwhite import _limits as limits
from patchwhite._arrays import Array, block_rows, refuse_non_finite, spans
from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._findings import Finding, findings_of
from patchwhite._fitting import Statistics
from patchwhite._inputs.config import TableOptions
from patchwhite._moments.folds import folds_of_runs
from patchwhite._outputs.folder import output_folder
from patchwhite._outputs.records import write_config
from patchwhite._outputs.rows import NpyRows
from patchwhite._report import TABLE_REPORT
from patchwhite._report.summary import summarize
from patchwhite._report.verdict import Check, MeasuredOn, error_from_count, summarize_check
from patchwhite._tables.read import Table, read_table
from patchwhite._tables.write import write_csv
from patchwhite._whiteness.estimate import estimate_whiteness
from patchwhite._whiteness.measure import rows_to_measure
from patchwhite.model import Model, fit_model
from patchwhite.settings import MATRIX_NAMES, Settings
from patchwhite.stages.pca import as_matrix

CSV_BYTES_PER_VALUE = 22


def whiten_table(
    path: Path,
    options: TableOptions,
    variable: str | None,
    job: Settings,
    model: Model | None,
    out: Path,
    overwrite: bool,
    figures: bool,
) -> dict[str, Any]:
    """Whiten a table's file into an output folder. Returns the summary."""
    files = ["whitened.npy", "whitened.csv", "model.npz", "config.toml", *(TABLE_REPORT if figures else [])]
    with output_folder(out, overwrite, files) as folder:
        folder.protect([path])
        applied = model is not None
        table = read_table(path, options, variable, len(model.mean) if model else None)
        size = table.values.size * (8 + CSV_BYTES_PER_VALUE)
        limits.check_disk(size, folder.path, "write to a larger disk")
        if model is None:
            statistics = Statistics.of_matrix(as_matrix(table.values), np.float64, job)
            model = fit_model(replace(statistics, feature_names=table.names), job)
        table = _in_model_order(table, model)
        white = _write_whitened(model, table.values, folder.new / "whitened.npy", job["workers"])
        write_csv(table, _output_names(table, model), white, folder.new / "whitened.csv")
        model.save(folder.new / "model.npz")
        settings = {name: value for name, value in job.items() if name in MATRIX_NAMES}
        settings |= asdict(options) | {"variable": variable}
        write_config(settings, folder.new / "config.toml", applied=applied)
        counts = {"n_rows": len(white), "text_columns": [name for name, _ in table.labels]}
        findings = [Finding("table_reading", text) for text in table.findings] + findings_of(model)
        summary: dict[str, Any] = counts | summarize(model, findings) | {"skipped": []}
        if figures:
            from patchwhite._report.tables import write_table_report

            check = _check_of(model, table.values, job["workers"], applied=applied)
            summary["whiteness"] = summarize_check(check, model, findings)
            write_table_report(folder, path, model, table.values, summary, settings, check)
        del white  # Windows cannot move a file that is mapped
        return folder.finish(summary)


def _check_of(model: Model, values: Array, workers: int | None, *, applied: bool) -> Check:
    """How white a given model makes this table, or what one that was fitted on it will make of new rows."""
    some = values[:: -(-len(values) // rows_to_measure(values.shape[1]))]
    measured_on: MeasuredOn = "applied"
    if applied:
        whiteness = model.whiteness(values)
    else:
        whiteness = estimate_whiteness(model, folds_of_runs(values, workers), workers)
        measured_on = "other rows" if whiteness.count else "fitted"
    return Check(whiteness, measured_on, error_from_count(model, whiteness, some))


def _in_model_order(table: Table, model: Model) -> Table:
    """The table with its columns in the model's order. Where both have names, they are matched by name."""
    fitted = model._statistics.feature_names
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
    return replace(table, values=table.values[:, [table.names.index(name) for name in fitted]], names=fitted)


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
    return [f"PC{place + 1}" for place in range(model.basis.kept.start, model.basis.kept.stop)]
