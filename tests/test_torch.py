import multiprocessing
import os
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from helpers import close, covariance, cut, refused

import patchwhite as pw
from patchwhite._engine import epochs

torch = pytest.importorskip("torch")

from torch.utils.data import DataLoader  # noqa: E402

from patchwhite.torch import PatchDataset, Whiten, WhiteningConv2d, WhitenPatches, as_dataset  # noqa: E402

multiprocessing.set_forkserver_preload(["patchwhite.torch"])  # or each worker of a loader takes seconds to import it

LINEAR = [{}, {"method": "pca"}, {"remove_mean": "channel", "method": "zca-cor"}, {"remove_mean": "none", "log": True}]


def traced(layer, example):
    """As TensorBoard's `add_graph` does it."""
    return torch.jit._trace.trace(layer, example)


def fitted(cat, **settings):
    return pw.fit(cat, **{"color": "rgb", "patch_size": (3, 4), "count": 3000, "dtype": "float64"} | settings)


def channels_first(images):
    return torch.from_numpy(np.moveaxis(images, -1, 1).copy())


def as_rows(white):
    return (white.permute(0, 2, 3, 1).flatten(1) if white.ndim == 4 else white).numpy()


@pytest.mark.parametrize("settings", [*LINEAR, {"contrast": 0.01, "ddof": 1}, {"contrast": 0}], ids=str)
def test_whiten_equals_transform(cat, settings):
    model = fitted(cat, **settings)
    tiles = np.concatenate([cat[:30, :4].reshape(10, 3, 4, 3), np.full((1, 3, 4, 3), 77, np.uint8)])
    layer = Whiten(model, prepared=False)
    for patches in (tiles, tiles / 255):
        close(as_rows(layer(channels_first(patches))), model.transform(tiles), 1e-9)
    patches = channels_first(tiles / 255).requires_grad_()
    assert torch.autograd.gradcheck(layer, patches[:1])
    layer(patches).sum().backward()
    assert patches.grad.isfinite().all()


@pytest.mark.parametrize("settings", LINEAR, ids=str)
def test_the_convolution_equals_transform(cat, settings):
    model, image = fitted(cat, **settings), cat[100:120, 100:130]
    expected = model.transform(pw.sample(image, model=model, stride=1)).reshape(18, 27, -1)
    close(WhiteningConv2d(model)(channels_first(image[None]))[0].permute(1, 2, 0), expected, 1e-9)
    close(WhiteningConv2d(model, stride=2)(channels_first(image[None]))[0].permute(1, 2, 0), expected[::2, ::2], 1e-9)
    weight, bias = model.conv_weights(prepared=True)
    patch = pw.sample(image, model=model, stride=1)[0].reshape(3, 4, 3)
    close(np.einsum("ochw,hwc->o", weight, patch) + bias, expected[0, 0], 1e-9)


def test_contrast_has_no_convolution(cat):
    with refused("not linear"):
        WhiteningConv2d(fitted(cat, contrast=0.1))
    with refused("expected patches"):
        Whiten(fitted(cat))(torch.zeros(2, 3, 4, 3))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [Whiten, WhiteningConv2d])
def test_modules_follow_to_state_dict_and_compile(cat, kind):
    module, other = kind(fitted(cat)).to(torch.float32), kind(fitted(cat, seed=1)).float()
    x = torch.rand(5, 3, 3, 4, generator=torch.Generator().manual_seed(0))
    assert module(x).dtype == torch.float32
    assert not list(module.parameters())
    assert not torch.equal(other(x), module(x))
    other.load_state_dict(module.state_dict())
    assert torch.equal(other(x), module(x))
    close(torch.compile(module, fullgraph=True, backend="aot_eager")(x), module(x), 1e-4)
    assert other.to("meta")(x.to("meta")).is_meta


@pytest.mark.filterwarnings("ignore:.*(multi-threaded|worker processes)")
@pytest.mark.parametrize("loading", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str)
def test_the_dataset_is_fresh_for_each_worker_and_epoch(rng, loading):
    images = rng.random((6, 700, 700), np.float32)
    model = pw.fit(images, patch_size=3, method="pca")
    dataset = PatchDataset(model, images, count=3000)
    loader = torch.utils.data.DataLoader(dataset, batch_size=500, **loading)
    first, second = (torch.cat(list(loader)).numpy() for _ in range(2))
    assert len(dataset) == len(first) == len(np.unique(first, axis=0)) == 3000
    assert len(np.unique(np.concatenate([first, second]), axis=0)) > 5950
    close(covariance(first), np.eye(8), 0.15)


def test_the_dataset_gives_whitened_usable_patches(cat):
    model, image = fitted(cat), cat[:20, :20]
    mask = np.tri(20, dtype=bool)
    given = as_rows(torch.stack(list(PatchDataset(model, image, mask=mask))))
    expected = pw.run(image, model=model, mask=mask).patches
    close(given[given[:, 0].argsort()], expected[expected[:, 0].argsort()], 1e-9)
    with refused("max_value"):
        PatchDataset(model, cat.astype(float))


def test_a_first_batch_on_another_scale_is_refused(cat):
    image = torch.from_numpy(cat.copy()).permute(2, 0, 1)[None]
    for fitted, batch in ((cat, image.float()), (cat.astype(np.float32), image)):
        with pytest.raises(pw.PatchwhiteError, match="intensity scale"):
            WhiteningConv2d(pw.fit(fitted, config="first-layer"))(batch)


def test_a_nan_does_not_hide_another_scale(cat):
    counts = channels_first(cat[:30, :4].reshape(10, 3, 4, 3)).float()
    counts[0, 0, 0, 0] = np.nan
    with refused("intensity scale"):
        Whiten(fitted(cat))(counts)
    with refused("prepared=False or prepared=True"):
        Whiten(fitted(cat, log=True))(counts * np.nan)


def test_one_image_rows_and_the_inverse(cat, rng):
    model = fitted(cat, remove_mean="none", variance=1.0, relative_epsilon=0.1)
    layer, patch = Whiten(model), channels_first(cat[None, :3, :4])[0] / 255
    close(layer(patch), layer(patch[None])[0], 1e-9)
    for each in (layer, Whiten(model.replace(method="pca"))):
        close(each.inverse(each(patch)), patch)
    rows = rng.random((2, 5, 7))
    matrix = pw.fit_matrix(rows.reshape(10, 7), method="pca-cor")
    close(Whiten(matrix)(torch.from_numpy(rows)).reshape(10, 7), matrix.transform(rows.reshape(10, 7)))
    close(Whiten(matrix).inverse(Whiten(matrix)(torch.from_numpy(rows))), rows)


@pytest.mark.parametrize("settings", [*LINEAR, {"contrast": 0.01}], ids=str)
def test_whiten_patches_equals_transform_at_every_position(cat, settings):
    model, image = fitted(cat, **settings), cat[100:120, 100:130]
    expected = model.transform(pw.sample(image, model=model, stride=1)).reshape(18, 27, -1)
    close(WhitenPatches(model, (2, 3))(channels_first(image[None]))[0].permute(1, 2, 0), expected[::2, ::3], 1e-9)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_whiten_patches_takes_one_image_no_image_and_other_sizes_when_traced(cat):
    layer, images = WhitenPatches(fitted(cat, contrast=0.01)), channels_first(cat[:40, :30].reshape(2, 20, 30, 3))
    expected = layer(images)
    close(layer(images[1]), expected[1], 1e-9)
    assert layer(images[:0]).shape == (0, *expected.shape[1:])
    close(traced(layer, images[:1, :, :9, :9])(images), expected, 1e-9)
    assert torch.autograd.gradcheck(layer, (images[:1, :, :4, :5].double() / 255).requires_grad_())


@pytest.mark.parametrize("kind", [Whiten, WhiteningConv2d, WhitenPatches])
def test_a_state_dict_carries_every_step(cat, kind, tmp_path):
    saved = kind(fitted(cat, log=True, max_value=200, contrast=None if kind is WhiteningConv2d else 0.01))
    other, batch = kind(fitted(cat)), channels_first(cat[None, :3, :4])
    other(batch)
    torch.save(saved.state_dict(), tmp_path / "layer.pt")
    other.load_state_dict(torch.load(tmp_path / "layer.pt", weights_only=True))
    assert torch.equal(other(batch), saved(batch))


@pytest.mark.parametrize("kind", [Whiten, WhiteningConv2d, WhitenPatches])
def test_float32_accuracy_under_reduced_precision(cat, kind, monkeypatch, request):
    layer = kind(fitted(cat, dtype="float32", variance=1.0))
    batch = channels_first(cat[:, :4].reshape(-1, 3, 4, 3)) / 255
    expected = layer(batch)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(batch), expected)
    types = []
    for module, name, operation in ((torch, "matmul", "matmul"), (torch.nn.functional, "conv2d", "conv")):
        backend = getattr(torch.backends.mkldnn, operation)
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = "tf32"
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda x, *rest, f=original: types.append(x.dtype) or f(x, *rest))
    close(layer(batch), expected, 2e-4)
    assert types == [torch.float64]


@pytest.mark.parametrize("kind", [Whiten, WhitenPatches])
def test_autocast_changes_no_step(cat, kind):
    steps = {"linear": True, "log": True, "remove_mean": "channel", "contrast": 0.01, "window": "gaussian"}
    layer, batch = kind(fitted(cat, dtype="float32", **steps)), channels_first(cat[:, :4].reshape(-1, 3, 4, 3))
    expected = layer(batch)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(batch), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", [Whiten, WhiteningConv2d, WhitenPatches])
def test_odd_tensors_and_tracing(cat, kind):
    model, batch = fitted(cat, dtype="float32"), (channels_first(cat[None, :3, :4]) / 255).bfloat16()
    expected = kind(model)(batch.float())
    assert torch.equal(kind(model)(batch), expected)
    assert torch.equal(traced(kind(model), batch.float())(batch.float()), expected)
    assert torch.equal(torch.export.export(kind(model), (batch.float(),)).module()(batch.float()), expected)
    image = channels_first(cat[None]).bfloat16()[0].div(255).requires_grad_()
    assert np.array_equal(
        pw.sample(image, count=9), pw.sample(image.detach().float().permute(1, 2, 0).numpy(), count=9)
    )


def test_a_log_layer_asks_of_every_batch_of_floats(cat):
    layer, pixels = Whiten(fitted(cat, log=True)), channels_first(cat[None, :3, :4])
    close(layer((pixels.double() / 255).log()), layer(pixels))
    with refused("prepared="):
        layer(pixels / 255)


def test_the_dataset_is_labelled_and_mixed_from_its_first_batch(rng, monkeypatch):
    monkeypatch.setattr(epochs, "POOL_VALUES", 2**16)
    images = rng.random((10, 60, 60), np.float32) / 10 + np.arange(10, dtype=np.float32)[:, None, None]
    model = pw.fit(images, patch_size=4, remove_mean="none", variance=1.0)
    dataset = PatchDataset(model, images, count=20_000, labels=np.arange(10))
    batches = list(torch.utils.data.DataLoader(dataset, batch_size=250))
    assert all(len(set(labels.tolist())) == 10 for _, labels in batches)
    patches, labels = map(torch.cat, zip(*batches, strict=True))
    assert torch.equal(Whiten(model).inverse(patches).mean((1, 2, 3)).long(), labels)
    assert len(patches.unique(dim=0)) == 20_000


@pytest.mark.filterwarnings("ignore:.*(multi-threaded|worker processes)")
@pytest.mark.parametrize("loading", [{}, {"num_workers": 2, "persistent_workers": True}], ids=str)
def test_set_epoch_repeats_a_pass(camera, loading):
    dataset = PatchDataset(pw.fit(camera, patch_size=3), camera, count=200)
    loader, passes = torch.utils.data.DataLoader(dataset, batch_size=50, **loading), []
    for epoch in (0, 1, 0):
        dataset.set_epoch(epoch)
        passes.append(torch.cat(list(loader)))
    assert torch.equal(passes[0], passes[2])
    assert not torch.equal(passes[0], passes[1])


def test_ranks_get_equal_shares_of_different_patches(rng, tmp_path):
    image = rng.random((50, 50))
    np.save(tmp_path / "image.npy", image)
    pw.fit(image, patch_size=3).save(tmp_path / "model.npz")
    script = """
import sys, torch
from patchwhite.torch import PatchDataset
dataset = PatchDataset("model.npz", "image.npy", count=1001)
store = torch.distributed.FileStore("store", 2)
torch.distributed.init_process_group("gloo", store=store, rank=int(sys.argv[1]), world_size=2)
assert len(dataset) == 500
torch.save(torch.stack(list(dataset)), f"{sys.argv[1]}.pt")
torch.distributed.barrier()
"""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    ranks = [subprocess.Popen([sys.executable, "-c", script, rank], cwd=tmp_path, env=environment) for rank in "01"]
    assert [each.wait() for each in ranks] == [0, 0]
    assert len(torch.cat([torch.load(tmp_path / f"{rank}.pt") for rank in "01"]).unique(dim=0)) == 1000


def test_a_dataset_that_augments_is_read_afresh(rng):
    class Noise(torch.utils.data.Dataset):
        def __len__(self):
            return 5

        def __getitem__(self, index):
            return torch.from_numpy(rng.random((1, 3, 3))), index

    dataset = PatchDataset(pw.fit(rng.random((40, 40)), patch_size=3), Noise())
    assert len(torch.stack([patch for _ in range(2) for patch, _ in dataset]).unique(dim=0)) == 10


@pytest.mark.parametrize("batch_size", [1, 5, 11])
def test_a_loaders_batches_bring_their_labels(rng, batch_size):
    images, labels = torch.from_numpy(rng.random((12, 3, 20, 20))), torch.arange(12) % 3
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), batch_size)
    drawn = pw.sample(loader, count=100)
    assert drawn.labels.tolist() == labels[drawn.positions[:, 0]].tolist()


def test_a_patch_dataset_leaves_out_the_test_images_of_a_split(rng):
    images, chosen = rng.random((10, 20, 20)), {"labels": [-1 - each % 2 for each in range(10)], "split": (0.6, 0.4)}
    result = pw.run(images, patch_size=5, stride=5, **chosen)
    drawn = np.array([patch.numpy().ravel() for patch, _ in PatchDataset(result.model, images, stride=5, **chosen)])
    close(np.sort(drawn[:, 0]), np.sort(result.splits["train"].patches[:, 0]), 1e-4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [Whiten, WhiteningConv2d, WhitenPatches])
@pytest.mark.parametrize(("nodata", "divisor"), [(0, None), (0, 255), (77, 255)])
def test_nodata_is_refused_in_every_batch(cat, kind, nodata, divisor):
    model, good = fitted(cat, nodata=nodata, dtype="float32"), channels_first(cat[None, :3, :4].repeat(200, 0))
    bad = good.clone()
    bad[7, 1, 1, 1] = nodata
    if divisor:
        good, bad = good / divisor, bad / divisor
    layer = kind(model)
    expected = layer(good)
    for call in (lambda: layer(bad), lambda: model.transform(bad[7].permute(1, 2, 0).numpy())):
        with refused("nodata"):
            call()
    compiled = torch.compile(kind(model), fullgraph=True, backend="eager")(bad)
    assert compiled[7].isnan().all()
    close(compiled[8:], expected[8:], 1e-4)
    torch.compiler.reset()


def test_a_negative_pixel_under_the_log_is_refused_in_every_batch(cat):
    layer, pixels = Whiten(fitted(cat.astype(np.int16), log=True)), channels_first(cat[None, :3, :4].repeat(200, 0))
    layer(pixels.short())
    with refused("negative"):
        layer(pixels.short() - 150)


@pytest.mark.parametrize("kind", [Whiten, WhiteningConv2d, WhitenPatches])
@pytest.mark.parametrize(("mean", "deviation"), [(0.45, 0.225), (0.5, 0.5)])
def test_images_that_were_normalized_for_a_network(camera, kind, mean, deviation):
    normalized, model = (camera / 255 - mean) / deviation, pw.fit(camera / 255, patch_size=4)
    batch = torch.from_numpy(normalized).reshape(128, 4, 128, 4).transpose(1, 2).reshape(-1, 1, 4, 4)
    layer = kind(model)
    layer(torch.zeros(500, 1, 4, 4))  # as a dry run for the shapes does
    layer(torch.rand(500, 1, 4, 4))
    layer(batch[:1])  # bright sky, which tells little
    for call in (
        lambda: layer(batch),
        lambda: model.transform(batch.flatten(1).numpy()),
        lambda: model.transform(normalized[300:304, :4].astype(np.float32)),
        lambda: model.transform(pw.sample(normalized, patch_size=4)),
        lambda: pw.run(normalized, model=model),
        lambda: model.filter_image(normalized),
    ):
        with refused("fit on the normalized images"):
            call()
    for each in (kind(pw.fit(normalized, patch_size=4)), kind(model, max_value=1)):
        assert each(batch).isfinite().all()


def test_a_result_goes_through_a_loader_as_it_is(cat, tmp_path):
    strips = cat.reshape(6, 50, 451, 3)
    annotations = {"labels": list("abcabc"), "targets": strips.repeat(2, 1).repeat(2, 2), "split": (0.5, 0.5)}
    options = {"color": "rgb", "patch_size": (3, 4), "count": 6000, "figures": False} | annotations
    test = pw.run(strips, out=tmp_path, **options).splits["test"]
    dataset = as_dataset(test)
    sent = pickle.dumps(dataset)
    assert len(sent) < 2000
    for loader in (DataLoader(dataset, 700), DataLoader(dataset, 700, num_workers=1)):
        patches, labels, targets = map(torch.cat, zip(*loader, strict=True))
        assert np.array_equal(patches.permute(0, 2, 3, 1), test.tiles)
        assert np.array_equal(targets.permute(0, 2, 3, 1), test.targets)
        assert (labels.tolist(), targets.dtype) == (test.labels.tolist(), torch.uint8)
    items = dataset.__getitems__([0, 1, 2])
    items.reverse()  # as a collate_fn may, before it calls the default one
    assert torch.equal(torch.utils.data.default_collate(items)[2], targets[:3].flip(0))
    assert torch.equal(dataset[2:5][0], dataset[[2, 3, 4]][0])
    assert torch.equal(dataset[2:5][0], patches[2:5])
    dataset[-1][0].zero_()
    assert torch.equal(dataset[-1][0], patches[-1])
    pw.run(strips, out=tmp_path, overwrite=True, seed=1, **options)
    with refused("was replaced"):
        pickle.loads(sent)


@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_the_items_of_each_kind_of_result(rng, tmp_path, kind):
    clip, maps = rng.random((5, 20, 22)), rng.integers(4, size=(5, 20, 22))
    for options, shapes in (
        ({"patch_size": 3}, [(1, 3, 3)]),
        ({"patch_size": 3, "method": "pca", "components": 4, "targets": maps}, [(4,), (3, 3)]),
        ({"patch_size": (2, 3, 4), "targets": maps}, [(1, 2, 3, 4), (2, 3, 4)]),
    ):
        result = pw.run(clip, out=tmp_path, overwrite=True, format=kind, figures=False, count=60, **options)
        *others, last = as_dataset(result)
        assert len(others) == 59
        item = last if isinstance(last, tuple) else (last,)
        assert [each.shape for each in item] == shapes
        assert np.array_equal(item[0].flatten(), result.patches[-1])
    with refused("is no sample"):
        as_dataset(result.splits)


def test_a_patch_dataset_keeps_the_models_split_and_cuts_targets(rng):
    images = rng.random((20, 12, 12))
    numbers = np.arange(20)[:, None, None] * 1000 + np.arange(144).reshape(12, 12)
    result = pw.run(images, labels=np.arange(20) % 4, split=(0.6, 0.2, 0.2), patch_size=3)

    def images_drawn(**options):
        dataset = PatchDataset(result.model, images, targets=numbers, count=400, **options)
        patches, targets = next(iter(DataLoader(dataset, 400)))
        positions = [(number // 1000, *divmod(number % 1000, 12)) for number in targets[:, 0, 0].tolist()]
        close(as_rows(patches), result.model.transform(cut(images, positions, 3, 3)), 1e-4)
        return {image for image, _, _ in positions}

    of_split = {name: set(part.positions[:, 0]) for name, part in result.splits.items()}
    assert images_drawn(split=(0.6, 0.2, 0.2), seed=7) == images_drawn(subset="train") == of_split["train"]
    assert images_drawn(split=(0.5, 0.5), subset="test") == images_drawn(subset="test") == of_split["test"]
    assert images_drawn() == set(range(20))
    with refused(r"does not know array\[20\]: give split"):
        PatchDataset(result.model, [*images, rng.random((12, 12))], subset="train")
    with refused("none of these images is in the split val"):
        PatchDataset(pw.fit(images, patch_size=3), images, subset="val")


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", ["same", "valid", 1, (2, 1)])
@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
def test_padding_is_that_of_a_convolution(camera, mode, padding):
    model, images = pw.fit(camera, patch_size=(4, 3), count=999), torch.from_numpy(camera[None, None, :20, :25] / 255)
    plain = torch.nn.Conv2d(1, 12, (4, 3), padding=padding, padding_mode=mode).requires_grad_(False)
    plain.weight.data, plain.bias.data = map(torch.from_numpy, model.conv_weights())
    close(WhiteningConv2d(model, padding=padding, padding_mode=mode)(images), plain(images.float()), 1e-4)


def test_a_grid_takes_tensors_channels_first(rng):
    tiles = rng.standard_normal((5, 6, 7, 3))
    assert np.array_equal(pw.grid(torch.from_numpy(tiles).movedim(-1, 1)), pw.grid(tiles))
    assert np.array_equal(pw.grid(torch.from_numpy(tiles)), pw.grid(tiles))
