"""What a job on patches leaves besides its rows: the summary and, in an output folder, the records and the report."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from patchwhite import _limits as limits
from patchwhite._engine.image_findings import findings_of_images
from patchwhite._engine.job import Job
from patchwhite._engine.passes import Sampled
from patchwhite._findings import Finding, findings_of, has_more_patches
from patchwhite._inputs.walk import Inputs
from patchwhite._outputs.folder import OutputFolder, output_folder
from patchwhite._outputs.records import write_config, write_sources
from patchwhite._outputs.result_folder import extents_as_text
from patchwhite._preprocessing.image_steps import Downscale
from patchwhite._preprocessing.user_function import UserFunction
from patchwhite._report import PATCH_REPORT, warm_up
from patchwhite._report.grids import shown_rows
from patchwhite._report.run_record import RunRecord
from patchwhite._report.summary import summarize
from patchwhite._report.verdict import Check, MeasuredOn, error_from_count
from patchwhite._threads import algebra_threads
from patchwhite._whiteness import Whiteness
from patchwhite._whiteness.estimate import estimate_record
from patchwhite.model import Model
from patchwhite.settings import Settings

RECORDS = ("config.toml", "sources.json")


@dataclass
class Recorder:
    inputs: Inputs
    settings: Settings
    folder: OutputFolder | None = None
    drawing: bool = False
    with_rows: bool = False
    """Whether the job writes patches into the folder."""
    n_examples: int = 256
    """How many of its patches the job is to keep for the findings and the figures."""

    def begin(self, job: Job) -> None:
        """Raise if the folder cannot take this job's files, and get ready to draw."""
        if self.folder is None:
            return
        if self.with_rows and job.catalog.labels is not None:
            self.folder.claim(["labels.npy"])
        if self.with_rows and job.catalog.targets:
            self.folder.claim(["targets.npy"])
        for catalog in filter(None, (job.catalog, job.catalog.masks, job.catalog.targets)):
            self.folder.protect(map(os.fsdecode, catalog.files))
        if not self.with_rows:  # otherwise the rows' output counts the model in
            limits.check_disk(limits.model_bytes(job.sampler.width), self.folder.path, "write to a larger disk")
        if self.drawing:
            self.n_examples = min(5000, max(500, 2**21 // job.sampler.width))
            warm_up()

    def finish(
        self, job: Job, sampled: Sampled, model: Model, check_whiteness: Callable[[], Whiteness]
    ) -> dict[str, Any]:
        """The summary. Any folder is completed, and takes the place of an earlier result.

        The whiteness is checked only for a report.
        """
        n_positions = None if job.reader.fitted else job.count_fitted_positions()
        findings = findings_of_images(job, sampled, model) + findings_of(model, n_positions)
        count = sampled.plan.count if sampled.plan else model.n_samples
        summary = self._summary(job, sampled, count, summarize(model, findings))
        if self.folder is None:
            return summary
        if self.drawing:
            from patchwhite._report.patches import write_patch_report

            def check() -> Check:
                return _check_of(job, sampled, model, check_whiteness(), n_positions)

            with algebra_threads(len(model.mean)), ThreadPoolExecutor(1) as aside:
                checking = aside.submit(copy_context().run, check)  # while the other figures are drawn
                write_patch_report(self.folder, model, summary, self._record(job, sampled, model, findings), checking)
            summary |= estimate_record(checking.result().whiteness)
        return self._complete(self.folder, job, model, summary)

    def finish_sample(self, job: Job, sampled: Sampled, applied: Model | None) -> dict[str, Any]:
        """The same for unwhitened patches, which have a summary only in a folder."""
        if self.folder is None:
            return {}
        assert sampled.plan
        about: dict[str, Any] = {"patch_shape": list(job.preprocessing.patch_shape or ())}
        function = job.preprocessing.find(UserFunction)
        if function and function.response:
            about["preprocess_response"] = msgspec.json.encode(function.response).decode()
        return self._complete(self.folder, job, applied, self._summary(job, sampled, sampled.plan.count, about))

    def _summary(self, job: Job, sampled: Sampled, count: int, about_rows: dict[str, Any]) -> dict[str, Any]:
        summary = {
            "n_images": job.catalog.n_images,
            "n_patches": count,
            "classes": job.catalog.classes,
            "splits": {name: [rows.start, rows.stop] for name, rows in sampled.split_rows(job).items()},
            **about_rows,
            "skipped": job.skipped(),
            "passed_over": dict(job.catalog.passed_over),
        }
        if len(job.sampler.grid.patch) == 3:
            summary["n_clips"] = job.catalog.n_images
        return summary

    def _complete(self, folder: OutputFolder, job: Job, model: Model | None, summary: dict[str, Any]) -> dict[str, Any]:
        if model:
            model.save(folder.new / "model.npz")
        write_config(self.settings, folder.new / "config.toml", applied=job.reader.fitted is not None)
        write_sources(job.catalog.names(), folder.new / "sources.json")
        return folder.finish(summary | {"image_sizes": extents_as_text(job.image_extents())})

    def _record(self, job: Job, sampled: Sampled, model: Model, findings: list[Finding]) -> RunRecord:
        shown = shown_rows(model, len(sampled.examples.patches))
        return RunRecord(
            command="run" if self.with_rows else "fit",
            inputs=self.inputs,
            settings=self.settings,
            applied=job.reader.fitted is not None,
            findings=findings,
            examples=sampled.examples.patches,
            shown=shown,
            origins=[_origin(job, position) for position in sampled.examples.positions[shown].tolist()],
        )


def _check_of(job: Job, sampled: Sampled, model: Model, whiteness: Whiteness, n_positions: int | None) -> Check:
    """The whiteness, with what it rests on."""
    splits, usable = job.splits(), job.capacities > 0
    measured_on: MeasuredOn
    if job.reader.fitted:
        measured_on, images = "applied", np.arange(len(usable))
    elif not whiteness._is_estimate:
        measured_on, images = "test split", splits["test"]
    elif not whiteness.count:
        measured_on, images = "fitted", splits["train"]
    else:
        assert sampled.folding
        measured_on, images = "other region" if sampled.folding.in_strips else "other images", splits["train"]
    return Check(
        whiteness,
        measured_on,
        n_images=min(int(usable[images].sum()), whiteness.count or model.n_samples),
        error_from_count=error_from_count(model, whiteness, sampled.examples.patches),
        has_more_patches=has_more_patches(model, n_positions),
    )


def _origin(job: Job, position: list[int]) -> str:
    """Where a patch is in its file."""
    image, *frame, top, left = position
    if downscale := job.preprocessing.find(Downscale):
        top, left = downscale.shrinking(job.catalog.image(image)[0].layout.extent, None).stored_place(top, left)
    when = f"frame {frame[0]}, " if frame else ""
    return f"{job.catalog.name_of(image)}: {when}top {top}, left {left}"


@contextmanager
def recording(
    inputs: Inputs,
    settings: Settings,
    out: str | os.PathLike[str] | None,
    overwrite: bool,
    row_files: tuple[str, ...] = (),
    *,
    figures: bool = False,
    with_model: bool = True,
) -> Iterator[Recorder]:
    """The recorder of one job. It holds the folder `out`, if there is one, until the block ends."""
    if out is None:
        yield Recorder(inputs, settings)
        return
    files = [*row_files, *RECORDS, *(["model.npz"] if with_model else []), *(PATCH_REPORT if figures else [])]
    with output_folder(out, overwrite, files) as folder:
        yield Recorder(inputs, settings, folder, drawing=figures, with_rows=bool(row_files))
