"""The passes that `run` makes over a job's images: one to measure the patches, and one to whiten them.

Where it pays, the first keeps its rows for the second, so that no image is decoded twice.

A patch's mean is subtracted in one of two places. Intensities go through `Preprocessing.normalize`, block by block.
Patches that stay bytes (see `Sampler.byte_scale`) are multiplied as they are, and the same function is then applied
to their moments, in `moments_in`, and folded into the whitening, in `whitening_transforms`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from patchwhite import _limits as limits
from patchwhite._arrays import Array
from patchwhite._engine.folding import Folding
from patchwhite._engine.job import SMALLER, Job, require_unchanged
from patchwhite._engine.loop import Pass, RowFunction, planned_patches, run_task_on_cache
from patchwhite._engine.output import Output
from patchwhite._engine.picking import EveryPatch
from patchwhite._engine.plan import Plan
from patchwhite._engine.sinks import (
    ByFold,
    ByteProductSink,
    Examples,
    ExampleSink,
    FewRowsSink,
    LevelSink,
    MomentSink,
    PositionSink,
    RowSink,
    Sink,
    TaskResult,
)
from patchwhite._errors import PatchwhiteError
from patchwhite._fitting import Statistics
from patchwhite._inputs.scale_check import record_scale
from patchwhite._moments import Moments
from patchwhite._moments.exact import ByteProducts
from patchwhite._moments.folds import SHRINKAGE_FOLDS
from patchwhite._moments.rounding import EPS32, EPS64, Rounding
from patchwhite._outputs.rows import Cache
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.scale import joined_ranges
from patchwhite._threads import algebra_threads
from patchwhite.model import Model
from patchwhite.stages.pca import FLOAT32_RANGE


@dataclass(frozen=True)
class Sampled:
    """What a pass leaves for those that follow, and for the report."""

    plan: Plan | None
    """The plan of the job's sample; None after a pass over every position."""
    examples: Examples
    """Evenly spaced among the patches."""
    ranges: Array
    """A RANGE record for each image that was read, unless its type states its full scale."""
    folding: Folding | None = None
    """The folds of the fit, after a pass that measured."""
    cache: Cache | None = None
    """The rows that were measured, if they were kept."""

    @classmethod
    def of(
        cls, plan: Plan | None, result: TaskResult, folding: Folding | None = None, cache: Cache | None = None
    ) -> Sampled:
        examples = result.all_examples()
        assert examples is not None
        return cls(plan, examples, joined_ranges(result.ranges), folding, cache)

    def split_rows(self, job: Job) -> dict[str, slice]:
        """The rows of each split; nothing if the images are not split."""
        return self.plan.splits if self.plan and job.is_split else {}


def measure(
    job: Job, n_examples: int, output: Output | None = None, *, shrinkage: bool = False
) -> tuple[Statistics, Sampled]:
    """Sample and normalize the patches, and take their moments. They may be kept in the `output` for `whiten`."""
    n_folds = SHRINKAGE_FOLDS if shrinkage else 2  # a fit that is large enough to matter keeps no more
    limits.check_fit(job.most_fitted, job.sampler.width, SMALLER, n_folds)
    if "train" not in job.splits():
        raise PatchwhiteError("no image is in the split train, so there is nothing to fit: add some, or give a model")
    if job.sampling.fit_on_all:
        return _measure_every_patch(job, n_examples, output, shrinkage=shrinkage)
    dtype = _product_type(job, shrinkage=shrinkage)
    folding: Folding | None = None
    cache: Cache | None = None

    def work_for(plan: Plan) -> Pass:
        """The pass for this plan. A second plan has other rows, so the output begins again."""
        nonlocal folding, cache
        folding = job.plan_folds(plan, shrinkage=shrinkage)
        measuring = moment_pass(job, dtype, folding)
        sinks = [*measuring.sinks, LevelSink(), _example_sink(job, plan, n_examples)]
        if output:
            cache = output.begin(
                plan, cache_type=np.dtype(np.uint8 if job.sampler.byte_scale else job.preprocessing.dtype)
            )
            if cache is not None:
                sinks += [PositionSink(output.positions), RowSink(cache)]
                measuring = replace(measuring, targets=output.targets)
        return replace(measuring, sinks=tuple(sinks))

    plan, result = job.run(job.plan_sample, work_for, "fitting")
    sampled = Sampled.of(plan, result, folding, cache)
    return _statistics(job, result, sampled, dtype), sampled


def measure_in_float64(job: Job, sampled: Sampled, output: Output | None = None) -> Moments:
    """The moments of the same patches again, for directions that are too weak for float32 products."""
    assert sampled.folding
    assert not job.sampler.byte_scale  # whose products are exact
    if output and sampled.plan and sampled.cache is not None and sampled.folding.column is None:
        work = partial(run_task_on_cache, sampled.cache, Pass(sinks=(MomentSink(sampled.folding, "float64"),)))
        return moments_in(job, output.executor.total(work, sampled.plan.row_spans(), "refining"))
    tasks = [task for task in (sampled.plan or job.plan_every_patch()).tasks if task.in_fit]
    result = job.run_tasks(moment_pass(job, "float64", sampled.folding), tasks, "refining")
    require_unchanged(result, job.catalog)
    return moments_in(job, result)


def whiten(job: Job, model: Model, output: Output, n_examples: int, measured: Sampled | None) -> Sampled:
    """Write the whitened patches: those that were `measured`, if the fit was on the job's sample."""
    transforms, width = whitening_transforms(job, model), model._n_outputs
    if measured is None or measured.plan is None:
        written = _write(job, transforms, width, output, n_examples, "whitening")
        return replace(written, folding=measured.folding) if measured else written
    plan = measured.plan
    rows = RowSink(output.new_rows(plan, width))
    if measured.cache is None:
        work = Pass(transforms, (rows, PositionSink(output.positions)), targets=output.targets)
        require_unchanged(job.run_tasks(work, plan.tasks, "whitening", output.executor), job.catalog)
    else:
        # The cache holds normalized rows, or bytes. Either way, only the whitening is left.
        on_cache = partial(run_task_on_cache, measured.cache, Pass(transforms[-1:], (rows,)))
        output.executor.total(on_cache, plan.row_spans(), "whitening")
    output.pack(plan, job.catalog.labels)
    return replace(measured, cache=None)


def write_prepared(job: Job, output: Output) -> Sampled:
    """Write the patches as they are after the reading steps."""
    return _write(job, (), job.sampler.width, output, 1, "sampling")


def moment_pass(job: Job, dtype: str, folding: Folding) -> Pass:
    """The pass that takes the moments of the normalized patches: by products in `dtype`, or exactly of bytes."""
    picker = partial(EveryPatch, folding=folding) if job.sampling.fit_on_all else planned_patches
    if job.sampler.byte_scale:
        return Pass(sinks=(ByteProductSink(folding),), picker=picker)
    sink = FewRowsSink(folding) if job.is_wide else MomentSink(folding, dtype)
    return Pass((job.preprocessing.normalize,), (sink,), picker)


def moments_in(job: Job, result: TaskResult) -> Moments:
    """The moments of the normalized patches, with their folds, from the result of a `moment_pass`."""
    if not result.products:
        return Moments.of_folds([result.moments[fold] for fold in sorted(result.moments)])
    assert job.sampler.byte_scale
    folds = _ByteFolds(result.products, result.moments, job.preprocessing, job.sampler.byte_scale)
    return replace(folds.total(), folds=folds)


@dataclass(frozen=True)
class _ByteFolds:
    """Folds whose products of bytes become moments only if they are asked for, since most runs need just the total."""

    products: ByFold[ByteProducts]
    others: ByFold[Moments]
    """Of the patches that were measured by autocorrelation."""
    preprocessing: Preprocessing
    full_scale: float

    def total(self) -> Moments:
        products = sum(self.products.values(), ByteProducts())
        return Moments.pooled([self._normalized(products), *(self.others[fold] for fold in sorted(self.others))])

    def __iter__(self) -> Iterator[Moments]:
        folds = self.others + ByFold({fold: self._normalized(products) for fold, products in self.products.items()})
        return (folds[fold] for fold in sorted(folds))

    def _normalized(self, products: ByteProducts) -> Moments:
        raw = products.moments(self.full_scale)
        with algebra_threads(len(raw.mean)):
            return self.preprocessing.normalize_moments(raw)


def whitening_transforms(job: Job, model: Model) -> tuple[RowFunction, ...]:
    """What turns a block's patches into whitened rows."""
    dtype = job.preprocessing.dtype
    if job.sampler.byte_scale:
        return (model._affine_of_bytes(dtype, job.sampler.byte_scale),)
    return job.preprocessing.normalize, model._affine(dtype)


def _write(
    job: Job, transforms: tuple[RowFunction, ...], width: int, output: Output, n_examples: int, label: str
) -> Sampled:
    def work_for(plan: Plan) -> Pass:
        output.begin(plan)
        rows = RowSink(output.new_rows(plan, width))
        sinks = (rows, PositionSink(output.positions), _example_sink(job, plan, n_examples))
        return Pass(transforms, sinks, targets=output.targets)

    plan, result = job.run(job.plan_sample, work_for, label, output.executor)
    output.pack(plan, job.catalog.labels)
    return Sampled.of(plan, result)


def _measure_every_patch(
    job: Job, n_examples: int, output: Output | None, *, shrinkage: bool
) -> tuple[Statistics, Sampled]:
    if output:
        output.check(job.plan_sample())
    dtype = _product_type(job, shrinkage=shrinkage)

    def work_for(plan: Plan) -> Pass:
        folding, examples = job.plan_folds(plan, shrinkage=shrinkage), _example_sink(job, plan, n_examples)
        measuring = moment_pass(job, dtype, folding)
        sinks: tuple[Sink, ...] = (*measuring.sinks, LevelSink(), examples)
        return Pass(measuring.transforms, sinks, partial(EveryPatch, folding=folding, every=examples.every))

    plan, result = job.run(job.plan_every_patch, work_for, "fitting")
    if not result.level.rows:
        raise job.nothing_usable()
    if result.all_examples() is None:  # the images are nearly all holes, so the examples were spaced too widely
        closer = work_for(replace(plan, count=result.level.rows))
        result.examples = job.run_tasks(closer, plan.tasks, "fitting").examples
    sampled = Sampled.of(None, result, job.plan_folds(plan, shrinkage=shrinkage))
    return _statistics(job, result, sampled, dtype), sampled


def _product_type(job: Job, *, shrinkage: bool) -> str:
    """Shrinkage raises even the weakest directions, so it cannot do without any that float32 would lose."""
    return "float64" if shrinkage or job.is_wide else job.preprocessing.dtype


def _example_sink(job: Job, plan: Plan, n_examples: int) -> ExampleSink:
    return ExampleSink(every=max(1, -(-plan.count // n_examples)), dtype=job.preprocessing.dtype)


def _statistics(job: Job, result: TaskResult, sampled: Sampled, product_type: str) -> Statistics:
    moments, peak, dtype = moments_in(job, result), result.level.peak, job.preprocessing.dtype
    out_of_range = dtype == "float32" and peak and not FLOAT32_RANGE[0] < peak < FLOAT32_RANGE[1]
    if out_of_range or not moments.finite:
        raise PatchwhiteError(
            f"some intensities are too extreme to square in {dtype} (a typical peak is {peak:.3g}): "
            "set max_value to rescale them, or nodata if they mark missing pixels"
        )
    rounding = Rounding(values=float(np.finfo(dtype).eps), products=float(np.finfo(product_type).eps))
    if job.sampler.byte_scale:
        # Folding the steps into exact moments leaves rounding too, though less than float32 values have.
        rounding = Rounding(values=EPS32, products=EPS64)
    preprocessing = replace(
        job.preprocessing, scale=record_scale(job.catalog, job.reader, sampled.ranges, result.level)
    )
    classes = tuple(job.catalog.classes or ())
    return Statistics(moments, rounding, preprocessing, classes=classes, split_record=job.split_record())
