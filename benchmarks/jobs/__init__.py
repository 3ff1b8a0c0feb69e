"""Each job is a generator of races, so that its inputs are freed before the next is made."""

from benchmarks.jobs import (
    commands,
    datasets,
    files,
    large,
    matrices,
    models,
    options,
    patches,
    scale,
    shrinkage,
    small_images,
    training_sets,
    whole_images,
)

GROUPS = {
    "Patches from memory": patches.races,
    "Patches from files": files.races,
    "Small images": small_images.races,
    "Options": options.races,
    "Matrices and transform": matrices.races,
    "Shrinkage": shrinkage.comparisons,
    "Models and layers": models.races,
    "Datasets": datasets.races,
    "Training sets": training_sets.races,
    "Clips and large sources": large.races,
    "Whole images": whole_images.races,
    "Commands": commands.races,
    "Memory": commands.footprints,
    "Scale": scale.races,
}
