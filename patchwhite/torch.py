"""PyTorch modules and a dataset over the same core. Tensors are channels-first, as PyTorch has them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, Unpack

import numpy as np

from patchwhite._arrays import Array
from patchwhite._engine.epochs import Epochs
from patchwhite._engine.options import ModelOrFile, as_model
from patchwhite._errors import PatchwhiteError, needs_extra
from patchwhite._io.catalog import Inputs
from patchwhite._io.config import Config
from patchwhite.model import Model
from patchwhite.settings import Settings

with needs_extra("torch", "patchwhite.torch"):
    import torch
    from torch import Tensor, nn
    from torch.utils.data import IterableDataset, get_worker_info

WHITES = {torch.uint8: 255.0, torch.uint16: 65535.0}


class _FromModel(nn.Module):
    """A module whose input is what `model.transform` takes."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        if model.evidence.shape is None:
            raise PatchwhiteError("this model was fitted on a matrix, not on patches")
        height, width, channels = model.evidence.shape
        self.patch_shape = (channels, height, width)
        self.settings = model.settings
        self._unchecked: Model | None = model

    def _keep(self, name: str, array: Array) -> None:
        self.register_buffer(name, torch.from_numpy(np.array(array, self.settings["dtype"], order="C")))

    def _intensities(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        values = self._scaled(pixels, dtype)
        # Only the first batch is looked at, since looking makes a GPU wait and breaks a compiled graph.
        if not torch.compiler.is_compiling() and self._unchecked and values.numel():
            with suppress(RuntimeError):  # meta and vmapped tensors have no values to look at
                few = values.detach().flatten()[:: values.numel() // 50_000 | 1].float().cpu().numpy()
                count = values.numel() // math.prod(self.patch_shape)
                self._unchecked.check_patch_scale(few, count, deep=pixels.dtype == torch.uint16)
                self._unchecked = None
        return values

    def _scaled(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        if pixels.is_floating_point():
            return pixels.to(dtype)
        if self.settings["standardize"]:
            raise PatchwhiteError("this model standardizes each whole image: give it standardized floats")
        white = self.settings["max_value"] or WHITES.get(pixels.dtype, 1.0)
        values = pixels.to(dtype) / white
        return values.clamp(min=0.5 / white).log() if self.settings["log"] else values

    def extra_repr(self) -> str:
        return f"{self.settings['method']}, patch_shape={self.patch_shape}"


class Whiten(_FromModel):
    """`model.transform` for (n, c, h, w) patches. The result is (n, c, h, w), or (n, k) for the pca methods."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, model: ModelOrFile) -> None:
        model = as_model(model)
        super().__init__(model)
        self.keeps_layout = model.keeps_layout
        self._keep("mean", model.mean)
        self._keep("whitening", model.whitening)

    def forward(self, patches: Tensor) -> Tensor:
        if tuple(patches.shape[1:]) != self.patch_shape:
            raise PatchwhiteError(f"expected patches of shape (n, *{self.patch_shape}), not {tuple(patches.shape)}")
        channels, height, width = self.patch_shape
        rows = self._normalized(self._intensities(patches, self.mean.dtype)).permute(0, 2, 3, 1).flatten(1)
        white = nn.functional.linear(rows - self.mean, self.whitening)
        return (
            white.unflatten(1, (height, width, channels)).permute(0, 3, 1, 2).contiguous()
            if self.keeps_layout
            else white
        )

    def _normalized(self, patches: Tensor) -> Tensor:
        remove_mean, contrast = self.settings["remove_mean"], self.settings["contrast"]
        axes = (2, 3) if remove_mean == "channel" else (1, 2, 3)
        means = patches.mean(axes, keepdim=True)
        centered = patches if remove_mean == "none" else patches - means
        if contrast is None:
            return centered
        deviations = centered - centered.mean(axes, keepdim=True)
        variances = deviations.square().sum((1, 2, 3), keepdim=True) / (len(self.mean) - self.settings["ddof"])
        if contrast:
            return centered * (variances + contrast).rsqrt()
        rounding = 2 * torch.finfo(patches.dtype).eps * means.abs().amax(1, keepdim=True)
        flat = variances <= rounding.square()
        # Masked before the root as well as after, or a flat patch's gradient would be NaN.
        return centered * variances.masked_fill(flat, 1).rsqrt().masked_fill(flat, 0)


class WhiteningConv2d(_FromModel):
    """`model.transform` at every position of (n, c, H, W) images, with one channel for each of its outputs.

    The weights are buffers, so no optimizer changes them.
    """

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        model: ModelOrFile,
        *,
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int] | Literal["same", "valid"] = 0,
    ) -> None:
        model = as_model(model)
        super().__init__(model)
        self.stride, self.padding = stride, padding
        weight, bias = model.conv_weights()
        self._keep("weight", weight)
        self._keep("bias", bias)

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim not in (3, 4) or images.shape[-3] != self.patch_shape[0]:
            raise PatchwhiteError(
                f"expected images of shape (n, {self.patch_shape[0]}, H, W), not {tuple(images.shape)}"
            )
        values = self._intensities(images, self.weight.dtype)
        return nn.functional.conv2d(values, self.weight, self.bias, self.stride, self.padding)


class PatchDataset(IterableDataset[Tensor]):
    """Fresh whitened patches, shuffled, each shaped as `Whiten` gives it.

    One pass yields `count` patches, which a DataLoader's workers share out. Every pass draws new ones.
    The other arguments are those of `run`.
    """

    def __init__(
        self, model: ModelOrFile, inputs: Inputs, *, config: Config = None, **settings: Unpack[Settings]
    ) -> None:
        self.model = as_model(model)
        self._epochs = Epochs(self.model, inputs, config, settings)
        self._passes = 0

    def __len__(self) -> int:
        return self._epochs.count

    def __iter__(self) -> Iterator[Tensor]:
        # New workers each start from a copy whose count never moves, but their loader gives them a new seed.
        worker = get_worker_info()
        epoch = (self._passes, worker.seed - worker.id if worker else 0)
        self._passes += 1
        share = (worker.id, worker.num_workers) if worker else (0, 1)
        return (patch for rows in self._epochs.shuffled(epoch, *share) for patch in self._shaped(rows))

    def _shaped(self, rows: Array) -> Tensor:
        white, shape = torch.from_numpy(rows), self.model.evidence.shape
        return white.unflatten(1, shape).permute(0, 3, 1, 2) if shape and self.model.keeps_layout else white
