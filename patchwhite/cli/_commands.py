"""The commands on images: from parsed arguments to the text that they print. The docstrings are their help."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from patchwhite import api
from patchwhite._errors import PatchwhiteError
from patchwhite._images.filters import CUTOFF, OneOverF
from patchwhite._images.job import FILTER_SETTINGS, filter_files
from patchwhite._inputs.config import read_config
from patchwhite._options import image_settings
from patchwhite._report.summary import terminal_summary
from patchwhite.cli._flags import add_inputs, add_model, add_output, add_settings, settings_in
from patchwhite.settings import ABOUT, MATRIX_NAMES, in_stages

DEMO_PHOTOGRAPHS = ["astronaut", "camera", "chelsea", "coffee", "grass", "gravel"]


def run(options: Namespace) -> str:
    """Whiten patches sampled from images.

    Writes patches.npy, positions.npy, model.npz, figures and report.html to DIR.
    """
    result = api.run(
        options.inputs,
        out=options.out,
        config=options.config,
        model=options.model,
        overwrite=options.overwrite,
        figures=options.figures,
        **settings_in(options),
    )
    return terminal_summary(result.summary, options.out)


def fit(options: Namespace) -> str:
    """Fit the model that run would, without writing patches."""
    _, summary = api._fit(
        options.inputs, options.out, options.config, options.overwrite, options.figures, settings_in(options)
    )
    return terminal_summary(summary, options.out)


def sample(options: Namespace) -> str:
    """Cut patches from images, without whitening them.

    Writes patches.npy and positions.npy to DIR, with any labels.npy and targets.npy.
    """
    _, summary = api._sample(
        options.inputs, options.out, options.config, options.model, options.overwrite, settings_in(options)
    )
    return terminal_summary(summary, options.out)


def demo(options: Namespace) -> str:
    """Run on six photographs that scikit-image ships."""
    from skimage.data import data_dir

    options.inputs = [Path(data_dir, f"{name}.png") for name in DEMO_PHOTOGRAPHS]
    return run(options)


def filter_images(options: Namespace) -> str:
    """Whiten whole images.

    Writes a float32 TIFF of each to DIR/images, and a before-and-after picture.
    """
    settings, model = image_settings(
        options.config, settings_in(options), options.model, applies=not options.one_over_f
    )
    configured = read_config(options.config)[1]
    if not (model or options.one_over_f or configured.one_over_f):
        raise PatchwhiteError("say which filter to use, with --model or --one-over-f")
    if model and (options.cutoff, options.gain) != (None, None):
        raise PatchwhiteError("--cutoff and --gain are for --one-over-f: leave them out with a model")
    cutoff = next(each for each in (options.cutoff, configured.cutoff, CUTOFF) if each is not None)
    how = model or OneOverF(cutoff, configured.gain if options.gain is None else options.gain)
    summary = filter_files(options.inputs, settings, how, options.out, options.overwrite, options.figures)
    return terminal_summary(summary, options.out)


def merge(options: Namespace) -> str:
    """Join models that were fitted apart into the model of all their patches."""
    if options.out.exists() and not options.overwrite:
        raise PatchwhiteError(f"{options.out} exists: pass --overwrite to replace it")
    model = api.merge(options.inputs, **settings_in(options))
    model.save(options.out)
    return f"Merged {len(options.inputs):,} models of {model.n_samples:,} samples in all\n{model}\nWrote {options.out}"


def merge_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="MODEL", help="model files, or output folders")
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="the .npz file to write")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add_settings(parser, [name for name in MATRIX_NAMES if name != "workers"])


def run_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    demo_arguments(parser)


def demo_arguments(parser: ArgumentParser) -> None:
    add_output(parser)
    add_model(parser, "apply this model, with its own reading and normalizing settings, instead of fitting one")
    add_settings(parser, ABOUT)


def fit_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    add_output(parser)
    add_settings(parser, [name for name in api.FIT_NAMES if name != "shuffle"])


def sample_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    add_output(parser, figures=False)
    add_model(parser, "read the images as this model's were, and keep its classes and its split")
    add_settings(parser, in_stages("read", "sample", "run"))


def filter_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    how = parser.add_mutually_exclusive_group()
    add_model(how, "by this ZCA model's filter, with its reading settings")
    how.add_argument("--one-over-f", action="store_true", help="by Olshausen and Field's f exp(-(f / cutoff)^4)")
    add = parser.add_argument
    add("--cutoff", type=float, metavar="N", help=f"of --one-over-f, in cycles per pixel (default: {CUTOFF})")
    add(
        "--gain",
        type=float,
        metavar="N",
        help="of --one-over-f, as an earlier summary.json has it (default: to variance 0.1)",
    )
    add_output(parser)
    add_settings(parser, [name for name in ABOUT if name in FILTER_SETTINGS])
