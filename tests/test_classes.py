"""Classes go by their names, in the datasets that people really use."""

import datasets
import imageio.v3 as iio
import numpy as np
import pytest
import webdataset
from helpers import refused

import patchwhite as pw

ANIMALS = ["ant", "bee", "cat"]
ONE_EACH = {"patch_size": 4, "stride": 1}


def png(number):
    pixels = np.random.default_rng(number).integers(256, size=(4, 4), dtype=np.uint8)
    return iio.imwrite("<bytes>", pixels, extension=".png")


def hugging_face(**columns):
    """Each column is a pair of its class names and its labels."""
    count = len(next(iter(columns.values()))[1])
    features = {"img": datasets.Image()} | {key: datasets.ClassLabel(names=own[0]) for key, own in columns.items()}
    values = {"img": [{"bytes": png(at)} for at in range(count)]} | {key: own[1] for key, own in columns.items()}
    return datasets.Dataset.from_dict(values, datasets.Features(features))


def parquet(dataset, path):
    dataset.to_parquet(path)
    return path


@pytest.fixture(params=["folder", "transformed", "subset", "loader", "hugging-face", "streamed", "parquet"])
def one_of_each(request, tmp_path):
    """Makes a set with one image of each of these classes, which it numbers from 0."""

    def make(names):
        root, table = tmp_path / "-".join(names), hugging_face(label=(names, list(range(len(names)))))
        for at, name in enumerate(names):
            (root / name).mkdir(parents=True)
            (root / name / "0.png").write_bytes(png(at))
        if request.param in ("hugging-face", "streamed"):
            return table if request.param == "hugging-face" else table.to_iterable_dataset()
        if request.param == "parquet":
            return parquet(table, root / "a.parquet")
        vision, data = pytest.importorskip("torchvision"), pytest.importorskip("torch.utils.data")
        folder = vision.datasets.ImageFolder(root, None if request.param == "folder" else vision.transforms.ToTensor())
        if request.param == "subset":
            return data.Subset(data.Subset(folder, range(len(names))), range(len(names)))
        return data.DataLoader(folder, batch_size=2) if request.param == "loader" else folder

    return make


def test_a_set_that_lacks_a_class_is_not_renumbered(one_of_each):
    train, test = one_of_each(ANIMALS), one_of_each(ANIMALS[1:])
    applied = pw.run(test, model=pw.fit(train, **ONE_EACH), stride=1)
    assert (applied.labels.tolist(), applied.classes) == ([1, 2], ANIMALS)
    for inputs, labels in (([train, test], [0, 1, 2, 1, 2]), ([test, train], [1, 2, 0, 1, 2])):
        both = pw.sample(inputs, **ONE_EACH)
        assert (both.labels.tolist(), both.classes) == (labels, ANIMALS)


def test_concatenated_datasets():
    data = pytest.importorskip("torch.utils.data")
    parts = hugging_face(label=(["cat", "bee"], [0, 1])), hugging_face(label=(["ant", "cat"], [0, 1]))
    both = pw.sample(data.ConcatDataset(parts), **ONE_EACH)
    assert (both.labels.tolist(), both.classes) == ([2, 1, 0, 2], ANIMALS)
    assert pw.sample(data.ConcatDataset([parts[0]] * 2), **ONE_EACH).classes == ["cat", "bee"]
    with refused("number their classes differently"):
        pw.sample(data.Subset(data.ConcatDataset(parts), [0, 3]), **ONE_EACH)


@pytest.mark.parametrize("saved", [False, True])
def test_columns_of_labels(tmp_path, saved):
    def labels(dataset, **settings):
        drawn = pw.sample(parquet(dataset, tmp_path / "a.parquet") if saved else dataset, **ONE_EACH, **settings)
        return None if drawn.labels is None else drawn.labels.tolist(), drawn.classes

    unsorted = ["cat", "ant", "bee"]
    assert labels(hugging_face(labels=(unsorted, [2, -1, 0]))) == ([2, -1, 0], unsorted)
    assert labels(hugging_face(label=(unsorted, [-1, -1]))) == ([-1, -1], unsorted)
    two = hugging_face(fine_label=(ANIMALS, [2, 0]), coarse_label=(["insect", "mammal"], [1, 0]))
    assert labels(two, labels="coarse_label") == ([1, 0], ["insect", "mammal"])
    assert labels(two, labels="off") == (None, None)
    with refused("set labels to one of fine_label, coarse_label"):
        labels(two)
    with refused("labels cannot be 'fine': .* fine_label"):
        labels(two, labels="fine")


@pytest.mark.parametrize(
    ("given", "numbers", "classes"),
    [
        ([-1, 0, 1, 2], [-1, 0, 1, 2], ["0", "1", "2"]),
        ([-100, 2, 2, -1], [-100, 2, 2, -1], ["0", "1", "2"]),
        ([10**9, 3, 3, 3], [10**9, 3, 3, 3], None),
        (["bee", -1, "ant", 7], [2, -1, 1, 0], ["7", "ant", "bee"]),
    ],
)
def test_bare_numbers_stay(given, numbers, classes):
    images = list(map(png, range(4)))
    for drawn in (pw.sample(images, labels=given, **ONE_EACH), pw.sample(zip(images, given, strict=True), **ONE_EACH)):
        assert (drawn.labels.tolist(), drawn.classes) == (numbers, classes)


def test_two_classes_of_one_name_stay_two():
    class Birds(list):
        classes = ("crane", "crow", "crane")

    drawn = pw.sample(Birds((png(at), at) for at in range(3)), **ONE_EACH)
    assert (drawn.labels.tolist(), drawn.classes) == ([0, 1, 2], ["crane", "crow", "crane (2)"])


def test_labels_after_a_target_transform_are_bare_numbers(tmp_path):
    vision = pytest.importorskip("torchvision.datasets")
    for at, name in enumerate(ANIMALS):
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.png").write_bytes(png(at))
    drawn = pw.sample(vision.ImageFolder(tmp_path, target_transform=lambda label: label // 2), **ONE_EACH)
    assert (drawn.labels.tolist(), drawn.classes) == ([0, 0, 1], ["0", "1"])


def test_a_class_that_comes_later_keeps_its_number():
    images = list(map(png, range(3)))
    first = pw.fit(images, labels=["bee", "cat", "cat"], **ONE_EACH)
    second = pw.run(images, model=first, labels=["bee", "fox", "cat"], stride=1)
    third = pw.run(images, model=second.model, labels=["ant", "fox", "cat"], stride=1)
    assert (second.labels.tolist(), third.labels.tolist()) == ([0, 2, 1], [3, 2, 1])


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("decoded", [None, "pil", "rgb8"])
@pytest.mark.parametrize("as_tuples", [False, True])
def test_a_webdataset_gives_what_its_shard_gives(tmp_path, decoded, as_tuples):
    shard = str(tmp_path / "0.tar")
    with webdataset.TarWriter(shard) as writer:
        for at, label in enumerate([2, -1, 0]):
            writer.write({"__key__": f"s{at}", "png": png(at), "cls": label})
    stream = webdataset.WebDataset(shard, shardshuffle=False)
    stream = stream.decode(decoded) if decoded else stream
    drawn = pw.sample(stream.to_tuple("png", "cls") if as_tuples else stream, color="rgb", **ONE_EACH)
    expected = pw.sample(shard, color="rgb", **ONE_EACH)
    assert np.array_equal(drawn, expected)
    assert drawn.labels.tolist() == expected.labels.tolist() == [2, -1, 0]
