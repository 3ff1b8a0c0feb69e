"""One rule pairs images with their masks, targets, labels and positions. Each image here holds its own number."""

import itertools
import shutil

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
from helpers import cut, refused

import patchwhite as pw

TWELVE = range(1, 13)
PARTNERS = ["mask", "targets", "labels", "positions"]


def write(folder, names):
    """For each name, an image that is its number plus 100 times its column, in 16 bits."""
    for name, number in names.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        iio.imwrite(folder / name, (number + 100 * np.tile(np.arange(16), (4, 1))).astype(np.uint16))
    return folder


def pairs(kind, images, names, root):
    """The number of each patch's image, with that of the partner that it got."""
    settings = {"patch_size": 1, "max_value": 1}
    if kind == "positions":
        first = pw.sample(write(root, names), count=100, **settings)
        return pw.sample(images, positions=first, max_value=1).patches[:, 0] % 100, first.patches[:, 0] % 100
    if kind == "mask":  # each leaves just the column of its number
        for name, number in names.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            iio.imwrite(root / name, np.tile(np.arange(16) == number, (4, 1)).astype(np.uint8))
        drawn = pw.sample(images, mask=root, **settings)
        return drawn.patches[:, 0] % 100, drawn.positions[:, 2]
    drawn = pw.sample(images, **{kind: names if kind == "labels" else write(root, names)}, **settings)
    return drawn.patches[:, 0] % 100, getattr(drawn, kind).ravel() % 100


@pytest.mark.parametrize("kind", PARTNERS)
@pytest.mark.parametrize(
    ("image", "partner"),
    [
        ("img{n}.png", "img{n}.tif"),
        ("img{n}.png", "img{n}_mask.png"),
        ("{n}_a.tif", "{n}_a_mask.png"),
        ("{n:04}.png", "{n:04}x2.png"),
        ("{n:04}x2.png", "{n:04}.png"),
        ("town_{n}_left8bit.png", "town_{n}_fine_ids.png"),
        ("set{third}/{within}.png", "set{third}/{within}.png"),
        ("set{third}/img{n}.png", "img{n}.png"),
        ("img{n}.png", "batch{third}/img{n}_mask.png"),
        ("case{n}/image.png", "case{n}/outline.png"),
        ("a.{n}.png", "a.{n}.b.png"),
        ("case{n}/rgb/0.png", "case{n}/seg/0.png"),
    ],
)
def test_files_are_paired_by_name(tmp_path, kind, image, partner):
    def named(pattern):
        return {pattern.format(n=n, third=n % 3, within=(n - 1) // 3): n for n in TWELVE}

    ours, theirs = pairs(kind, write(tmp_path / "images", named(image)), named(partner), tmp_path / "partners")
    assert np.array_equal(ours, theirs)
    assert set(ours) == set(TWELVE)


@pytest.mark.parametrize("kind", PARTNERS)
@pytest.mark.parametrize(
    ("images", "partners", "message"),
    [
        ("img1 img2 img3", "img1_mask img2_mask img4_mask", r"for .*img3\.png, only names like .*_mask\.png"),
        ("img1 img2", "img10_mask img2_mask", r"for .*img1\.png"),
        ("a/1 b/2", "a/2 b/1", r"for .*a.1\.png: .*b.1\.png is for the images in b"),
        ("1 2", "x/1 y/1", r"several .* fit .*1\.png"),
    ],
)
def test_a_missing_or_ambiguous_partner_is_named(tmp_path, kind, images, partners, message):
    folder = write(tmp_path / "images", {f"{name}.png": at for at, name in enumerate(images.split())})
    names = {f"{name}.png": at for at, name in enumerate(partners.split())}
    with refused(message):
        pairs(kind, folder, names, tmp_path / "partners")


@pytest.mark.parametrize(
    ("images", "partners"),
    [("img1", "img10_mask"), ("cat", "caterpillar"), ("a_left", "a_right"), ("a_001 b_001", "a_002 b_002")],
)
def test_an_ending_is_no_part_of_a_number_or_a_word(tmp_path, images, partners):
    folder = write(tmp_path / "images", {f"{name}.png": 1 for name in images.split()})
    with refused("has no target for"):
        pairs("targets", folder, {f"{name}.png": 1 for name in partners.split()}, tmp_path / "partners")


@pytest.mark.parametrize("kind", ["targets", "labels"])
def test_two_images_do_not_share_a_target_or_a_label(tmp_path, kind):
    with refused(r"1\.png fits both .*a.1\.png and .*b.1\.png"):
        pairs(kind, write(tmp_path / "in", {"a/1.png": 1, "b/1.png": 2}), {"1.png": 1}, tmp_path / "partners")


def test_a_partner_is_not_taken_from_an_image_that_is_no_input(tmp_path):
    write(tmp_path, {"day/raw/a.png": 1, "night/raw/a.png": 2})
    with refused("is for the images in day"):
        pairs("targets", tmp_path / "night/raw", {"day/a.png": 1}, tmp_path / "maps")
    assert np.array_equal(*pairs("targets", tmp_path / "day/raw", {"day/a.png": 1}, tmp_path / "maps"))


def test_accents_are_alike_however_they_are_encoded(tmp_path):
    composed, apart = "\N{LATIN SMALL LETTER E WITH ACUTE}", "e\N{COMBINING ACUTE ACCENT}"
    folder = write(tmp_path, {f"{apart}.png": 1, "b.png": 2})
    drawn = pw.sample(folder, labels={composed: composed, "b": apart}, patch_size=4)
    assert (set(drawn.labels), len(drawn.classes)) == ({0}, 1)


def test_files_of_one_stem_are_told_by_their_suffixes(tmp_path):
    names = {"a.png": 1, "a.tif": 2}
    assert np.array_equal(*pairs("labels", write(tmp_path / "in", names), names, None))


def test_an_order_that_the_user_did_not_give_is_asked_about(tmp_path):
    folder = write(tmp_path / "in", {f"{n}.png": n for n in TWELVE})
    stack = np.array([iio.imread(folder / f"{n}.png") for n in TWELVE])
    listed, settings = [folder / f"{n}.png" for n in TWELVE], {"patch_size": 1, "max_value": 1}
    in_order = {"labels": list(TWELVE), "mask": stack > 0, "targets": stack, "positions": pw.sample(stack, **settings)}
    for name, partners in in_order.items():
        for inputs in (folder, shutil.make_archive(tmp_path / "all", "zip", folder)):
            with refused(r"sorted as text, so .*12\.png comes before .*2\.png"):
                pw.sample(inputs, **{name: partners}, **settings)
        assert np.array_equal(pw.sample(listed, **{name: partners}, **settings), pw.sample(stack, **settings))
    same_names = pw.sample(folder, targets=sorted(listed), **settings)
    assert np.array_equal(same_names.targets.ravel(), same_names.patches.ravel())
    padded = write(tmp_path / "padded", {f"{n:02}.png": n for n in TWELVE})
    drawn = pw.sample(padded, labels=list(TWELVE), **settings)
    assert np.array_equal(drawn.labels, drawn.patches[:, 0] % 100)


def test_a_list_of_files_is_taken_in_order(tmp_path):
    folder = write(tmp_path, {"a.png": 1, "b.png": 2})
    a, b = folder / "a.png", folder / "b.png"
    drawn = pw.sample([a, b], targets=[b, b], mask=[a, b], patch_size=1)
    assert set(drawn.targets.ravel() % 100) == {2}


@pytest.mark.parametrize("kind", ["mask", "targets"])
def test_lists_that_only_sorting_or_the_disk_put_in_order(tmp_path, kind):
    images = write(tmp_path / "in", {f"img{n}.png": n for n in TWELVE})
    partners = write(tmp_path / "maps", {f"img{n}_map.png": n for n in TWELVE})
    for order in (sorted, list):
        with refused(r"would get the .* and not that of its own name"):
            pw.sample(sorted(images.iterdir()), **{kind: order(partners.iterdir())}, patch_size=1)
    drawn = pw.sample(images, targets=[partners], patch_size=1, max_value=1)
    assert np.array_equal(drawn.targets.ravel(), drawn.patches.ravel())


def test_images_and_targets_side_by_side_in_each_split(tmp_path):
    for split, kind in itertools.product(("train", "test"), "xy"):
        write(tmp_path / split / kind, {f"{n}.png": n + len(split) for n in (1, 2)})
    drawn = pw.sample(tmp_path / "*/x", targets=tmp_path / "*/y", split="folder", patch_size=1, max_value=1)
    assert np.array_equal(drawn.targets.ravel(), drawn.patches.ravel())


def test_the_closest_mask_counts_and_none_of_another_year(tmp_path):
    folder = write(tmp_path / "2021", {"a.png": 1})
    assert np.array_equal(*pairs("mask", folder, {"a.png": 2, "2021/a.png": 1}, tmp_path / "masks"))
    with refused("is for the images in 2020"):
        pairs("mask", folder, {"2020/a.png": 2}, tmp_path / "older")


def test_partners_beside_their_images_are_no_images(tmp_path):
    write(tmp_path, {f"{n}{ending}.png": n for n in TWELVE for ending in ("", "_seg")})
    drawn = pw.sample(tmp_path, targets=tmp_path / "*_seg.png", patch_size=1, max_value=1)
    assert len(drawn.sources) == 12
    assert np.array_equal(drawn.targets.ravel(), drawn.patches.ravel())
    assert len(pw.sample(tmp_path, targets=tmp_path, patch_size=1).sources) == 24


def test_an_array_is_paired_with_files_by_its_indices(tmp_path):
    folder = write(tmp_path, {f"{n}_seg.png": n for n in range(12)})
    stack = np.array([iio.imread(folder / f"{n}_seg.png") for n in range(12)])
    labels = {n: n for n in reversed(range(12))}
    drawn = pw.sample(stack, targets=folder, labels=labels, patch_size=1, max_value=1)
    assert np.array_equal(drawn.targets.ravel(), drawn.patches.ravel())
    assert np.array_equal(drawn.labels, drawn.positions[:, 0])


def test_a_series_goes_by_its_index_if_that_names_the_files(tmp_path, rng):
    folder = write(tmp_path / "a", {f"{n}.png": n for n in TWELVE})
    table = pd.DataFrame({"file": [f"{n}.png" for n in TWELVE], "label": TWELVE}).iloc[rng.permutation(12)]
    paths, padded = [folder / name for name in table.file], write(tmp_path / "b", {f"{n:03}.png": n for n in TWELVE})
    for inputs, labels in (
        (folder, table.set_index("file").label),
        (sorted(paths), table.set_index("file").label),
        (folder, table.set_index(table.label.to_numpy()).label),
        (sorted(paths), table.assign(id=table.label).set_index("id").label),
        (padded, table.assign(id=table.label).set_index("id").label),
        (padded, table.sort_values("label").reset_index().label),
        (paths, table.label),
        (paths, table.set_index(table.label.map("row {}".format).to_numpy()).label),
    ):
        drawn = pw.sample(inputs, labels=labels, patch_size=1, max_value=1)
        assert np.array_equal(drawn.labels, drawn.patches[:, 0] % 100)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n1.png,oak\n2.png,elm\n0.png,-1\n",
        "1.png,oak\n2.png,elm\n0.png,-1",
        "tree;id\r\noak;1\r\n\r\nelm;2\r\n-1;0\r\nash;9\r\n",
        ",file,tree\n0,1.png,oak\n1,2.png,elm\n2,0.png,-1\n",
        '"size"\t"label"\t"path"\n5\t"oak"\t"C:\\old\\1.JPG"\n6\t"elm"\t"C:\\old\\2.JPG"\n7\t-1\t"C:\\old\\0.JPG"\n',
        ",id,tree\n0,1,oak\n1,2,elm\n2,0,-1\n",
        ",size,label\n1.png,5,oak\n2.png,6,elm\n0.png,7,-1\n",
        "id\ttree\n0\t1\toak\n1\t2\telm\n2\t0\t-1\n",
        "Trees\n\nfile, label\n1.png, oak\n1.png, oak\n2.png, elm\n0.png, -1.0\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_of_labels_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "trees.csv").write_bytes(text.encode(encoding))
    drawn = pw.sample(write(tmp_path, {f"{n}.png": n for n in range(3)}), labels=tmp_path / "trees.csv", patch_size=4)
    assert drawn.classes == ["elm", "oak"]
    assert np.array_equal(drawn.labels, np.array([-1, 1, 0])[drawn.positions[:, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,size,tree\n0.png,1,oak\n", "has the columns file, size, tree"),
        ("file,label\n0.png,\n", r"the label of .*0\.png is neither"),
        ("file,label\n0.png,0.5\n", r"the label of .*0\.png is neither"),
        ("0.png,oak\n0.png,elm\n", r"several labels .* fit .*0\.png"),
        ("file,label\n7.png,oak\n", r"no label for .*0\.png, only names like 7\.png"),
        ("row,id,label\n0,1,oak\n1,0,elm\n", "the columns row, id could each name"),
        ("0.png\n", "needs two columns"),
        ('0.png,"oak\n', "quote"),
    ],
)
def test_a_bad_table_of_labels(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with refused(message):
        pw.sample(write(tmp_path, {"0.png": 0}), labels=tmp_path / "a.csv", patch_size=4)


def test_the_images_of_a_file_take_its_label_or_their_own(tmp_path, rng):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", rng.random((2, 8, 8)))
    for labels, expected in (
        ({"b": 5, "a.npy": 3}, [3, 3, 5, 5]),
        ({"b[1]": 0, "b[0]": 1, "a.npy[1]": 2, "a.npy[0]": 3}, [3, 2, 1, 0]),
    ):
        assert pw.sample(tmp_path, labels=labels, patch_size=8).labels.tolist() == expected


@pytest.mark.parametrize("on_disk", [False, True])
def test_positions_bring_their_patch_size_and_refuse_other_sizes(tmp_path, rng, on_disk):
    images = [rng.random((40, 50)), rng.random((45, 41)), rng.random((45, 41))]
    first = pw.sample(images, patch_size=(32, 20), count=50, out=tmp_path if on_disk else None)
    given = tmp_path if on_disk else first
    assert np.array_equal(pw.sample(images, positions=given), first)
    assert np.allclose(pw.sample(images, positions=given, patch_size=2), cut(images, first.positions, 2, 2))
    larger = [*images[:2], np.kron(images[2], np.ones((2, 2)))]
    with refused(r"array\[2\] is 90x82, but .* 45x41.*targets"):
        pw.sample(larger, positions=given)
    doubled = [np.kron(image, np.ones((2, 2))) for image in images]
    assert np.allclose(pw.sample(doubled, positions=given, downscale=2, resample="box"), first)
    with refused("patch_size = .* and the model contradict"):
        pw.run(images, positions=given, model=pw.fit(images, patch_size=2))


def test_positions_fall_back_on_order_only_if_no_name_is_related(tmp_path):
    folder = write(tmp_path / "left", {f"left{n}.png": n for n in TWELVE})
    assert np.array_equal(*pairs("positions", folder, {f"right{n}.png": n for n in TWELVE}, tmp_path / "right"))
    with refused("sorted as text, with .*right12.png before"):
        pw.sample([folder / f"left{n}.png" for n in TWELVE], positions=pw.sample(tmp_path / "right", patch_size=1))
    with refused("has no source for"):
        pairs("positions", folder, {f"left{n}_{'ab'[n % 2]}.png": n for n in TWELVE}, tmp_path / "mixed")
