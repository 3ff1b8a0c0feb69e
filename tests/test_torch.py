import numpy as np
import pytest
from helpers import close, covariance, refused

import patchwhite as pw

torch = pytest.importorskip("torch")

from patchwhite.torch import PatchDataset, Whiten, WhiteningConv2d  # noqa: E402

LINEAR = [{}, {"method": "pca"}, {"remove_mean": "channel", "method": "zca-cor"}, {"remove_mean": "none", "log": True}]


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
