"""PyTorch layers and a dataset over the same core. Tensors are channels-first, as PyTorch has them."""

import json
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from typing import Any, Literal, Unpack

import msgspec
import numpy as np

from patchwhite._arrays import Array, from_tensor
from patchwhite._engine.epochs import Epochs
from patchwhite._errors import PatchwhiteError, needs_extra
from patchwhite._inputs.config import Config
from patchwhite._inputs.survey import Inputs
from patchwhite._options import image_settings
from patchwhite._preprocessing.conversion import Scaling
from patchwhite._preprocessing.scale import IntensityScale
from patchwhite._resolving import refuse_others
from patchwhite.model import Model, ModelOrFile, as_model
from patchwhite.settings import ABOUT, Settings, model_settings, recorded

with needs_extra("torch", "patchwhite.torch"):
    import torch
    from torch import Tensor, nn
    from torch.utils.data import IterableDataset, get_worker_info

Sides = int | tuple[int, ...]


class _Layer(nn.Module):
    """Takes what `model.transform` takes. All that decides its output is in its buffers and its extra state."""

    def __init__(self, model: Model, prepared: bool | None, max_value: float | None, **more: Any) -> None:
        super().__init__()
        statistics = model._statistics
        self._adopt(
            more
            | {
                "settings": recorded(model_settings(model.settings))
                | ({} if statistics.scale else {"remove_mean": "none"}),
                "scale": statistics.scale and asdict(statistics.scale),
                "shape": statistics.shape,
                "keeps_layout": model.keeps_layout,
                "prepared": prepared,
                "max_value": max_value,
            }
        )

    def get_extra_state(self) -> Tensor:
        """JSON in a tensor, which every way of saving weights can hold."""
        return torch.from_numpy(np.frombuffer(json.dumps(self._state).encode(), np.uint8).copy())

    def set_extra_state(self, state: Tensor) -> None:
        self._adopt(json.loads(state.to("cpu", torch.uint8).numpy().tobytes()))

    def extra_repr(self) -> str:
        return f"{self.settings['method']}, patch_shape={self.patch_shape}"

    def _adopt(self, state: dict[str, Any]) -> None:
        self._state, self.settings = state, state["settings"]
        self.patch_shape = (state["shape"][-1], *state["shape"][:-1]) if state["shape"] else ()
        self._scale = msgspec.convert(state["scale"], IntensityScale | None)
        self._settled: dict[torch.dtype, Scaling | None] = {}

    def _keep(self, **arrays: Array) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(np.array(array, self.settings["dtype"], order="C")))

    def _prepared(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        """Through the reading steps, by the model's own rules."""
        values, scaling = pixels.to(dtype), self._scaling(pixels)
        if scaling is None:
            return values
        values = values / scaling.white
        if self.settings["linear"]:
            values = torch.where(values <= 0.04045, values / 12.92, ((values.clamp(min=0) + 0.055) / 1.055) ** 2.4)
        return values if scaling.log_floor is None else values.masked_fill(values <= 0, scaling.log_floor).log()

    def _scaling(self, pixels: Tensor) -> Scaling | None:
        """Looking at values makes a GPU wait, so that stops once a batch has settled how its type is read."""
        if self._scale is None or pixels.dtype in self._settled:
            return self._settled.get(pixels.dtype)
        if torch.compiler.is_compiling():
            return Scaling(*rule) if (rule := self._rule(pixels.dtype)) else None
        scaling = None
        with suppress(RuntimeError, NotImplementedError):  # meta and vmapped tensors have no values to look at
            if not _is_traced() and pixels.numel():
                few = from_tensor(pixels.detach().flatten()[:: pixels.numel() // 50_000 | 1])
                rows = few[
                    : len(few) // (count := min(len(few), pixels.numel() // math.prod(self.patch_shape) or 1)) * count
                ]
                scaling = self._ask(pixels.dtype, rows.reshape(count, -1))
                with suppress(PatchwhiteError):  # where the values decided, they must be looked at each time
                    self._settled[pixels.dtype] = self._ask(pixels.dtype, None)
                return scaling
        return self._ask(pixels.dtype, None)

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def _rule(self, dtype: torch.dtype) -> tuple[Any, ...] | None:
        scaling = self._ask(dtype, None)
        return (1, scaling.dtype, scaling.white, scaling.log_floor) if scaling else None

    def _ask(self, dtype: torch.dtype, rows: Array | None) -> Scaling | None:
        assert self._scale
        stored = np.dtype("float32" if dtype.is_floating_point else str(dtype).removeprefix("torch."))
        choices = self._state["prepared"], self._state["max_value"]
        return self._scale.scaling_for(self.settings, stored, np.dtype("float64"), rows, *choices)


class _OnPatches(_Layer):
    mean: Tensor
    whitening: Tensor

    def __init__(self, model: Model, prepared: bool | None, max_value: float | None, **more: Any) -> None:
        super().__init__(model, prepared, max_value, **more)
        window = 1 if model._normalizer.window is None else model._normalizer.window
        self._keep(mean=model._normalizer.raw_mean(model.mean), whitening=model.whitening * window)

    def _whitened(self, rows: Tensor) -> Tensor:
        """Prepared (..., d) rows, whose channels vary fastest."""
        return _product(self._normalized(rows) - self.mean, self.whitening)

    def _normalized(self, rows: Tensor) -> Tensor:
        remove_mean, contrast = self.settings["remove_mean"], self.settings["contrast"]
        if remove_mean == "none" and contrast is None:
            return rows
        groups = rows.unflatten(-1, (-1, self.patch_shape[0] if remove_mean == "channel" else 1))
        means = groups.mean(-2, keepdim=True)
        centered = groups if remove_mean == "none" else groups - means
        if contrast is not None:
            deviations = centered - centered.mean(-2, keepdim=True)
            variances = deviations.square().sum((-2, -1), keepdim=True) / (len(self.mean) - self.settings["ddof"])
            rounding = 2 * torch.finfo(rows.dtype).eps * means.abs().amax(-1, keepdim=True)
            flat = variances + contrast <= rounding.square() * (not contrast)
            # Masked before the root as well as after, or a flat patch's gradient would be NaN.
            centered = centered * (variances + contrast).masked_fill(flat, 1).rsqrt().masked_fill(flat, 0)
        return torch.flatten(centered, -2)


class Whiten(_OnPatches):
    """`model.transform` for (..., c, h, w) patches, or a matrix's (..., d) rows.

    The result has the same shape, or is (..., k) for the pca methods. `prepared` and `max_value` are `transform`'s.
    """

    dewhitening: Tensor
    windowed_mean: Tensor

    def __init__(self, model: ModelOrFile, *, prepared: bool | None = None, max_value: float | None = None) -> None:
        model = as_model(model)
        super().__init__(model, prepared, max_value)
        self._keep(dewhitening=model.dewhitening, windowed_mean=model.mean)

    def forward(self, patches: Tensor) -> Tensor:
        self._check(patches, self.patch_shape or (len(self.mean),))
        white = self._whitened(self._as_rows(self._prepared(patches, self.mean.dtype)))
        return self._as_patches(white) if self._state["keeps_layout"] else white

    def inverse(self, white: Tensor) -> Tensor:
        """`model.inverse_transform`, in the shape that `forward` takes. A removed mean or contrast stays removed."""
        laid_out = self._state["keeps_layout"] and self.patch_shape
        self._check(white, self.patch_shape if laid_out else (len(self.whitening),))
        rows = (self._as_rows(white) if laid_out else white).to(self.mean.dtype)
        return self._as_patches(_product(rows, self.dewhitening) + self.windowed_mean)

    def _check(self, given: Tensor, shape: tuple[int, ...]) -> None:
        if not _is_traced() and tuple(given.shape[-len(shape) :]) != shape:
            raise PatchwhiteError(
                f"expected patches of shape (..., {str(shape)[1:-1].strip(',')}), not {tuple(given.shape)}"
            )

    def _as_rows(self, patches: Tensor) -> Tensor:
        axes = len(self.patch_shape)
        return patches.movedim(-axes, -1).flatten(-axes) if axes else patches

    def _as_patches(self, rows: Tensor) -> Tensor:
        axes = len(self.patch_shape)
        return rows.unflatten(-1, self._state["shape"]).movedim(-1, -axes).contiguous() if axes else rows


class WhitenPatches(_OnPatches):
    """`model.transform` at every position of (n, c, H, W) images, with one channel for each of its outputs.

    It takes any model. For a linear one, `WhiteningConv2d` gives the same in less memory.
    """

    def __init__(
        self, model: ModelOrFile, stride: Sides = 1, *, prepared: bool | None = None, max_value: float | None = None
    ) -> None:
        model = as_model(model)
        model._filters(slice(0))
        super().__init__(model, prepared, max_value, stride=stride)

    def forward(self, images: Tensor) -> Tensor:
        _check_images(images, self.patch_shape)
        axes, stride = len(self.patch_shape) - 1, self._state["stride"]
        windows = self._prepared(images, self.mean.dtype)
        for side, step in zip(
            self.patch_shape[1:], [stride] * axes if isinstance(stride, int) else stride, strict=True
        ):
            windows = windows.unfold(-axes, side, step)
        rows = windows.movedim(-2 * axes - 1, -1).flatten(-axes - 1)
        return self._whitened(rows).movedim(-1, -axes - 1).contiguous()


class WhiteningConv2d(_Layer):
    """`model.transform` at every position of (n, c, H, W) images, with one channel for each of its outputs.

    The weights are buffers, so no optimizer changes them.
    """

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        model: ModelOrFile,
        *,
        stride: Sides = 1,
        padding: Sides | Literal["same", "valid"] = 0,
        prepared: bool | None = None,
        max_value: float | None = None,
    ) -> None:
        model = as_model(model)
        super().__init__(model, prepared, max_value, stride=stride, padding=padding)
        weight, bias = model.conv_weights(prepared=True)
        self._keep(weight=weight, bias=bias)

    def forward(self, images: Tensor) -> Tensor:
        _check_images(images, self.patch_shape)
        values, dtype = self._prepared(images, self.weight.dtype), _exact_type(self.weight, "conv")
        convolve = nn.functional.conv2d if len(self.patch_shape) == 3 else nn.functional.conv3d
        with _no_autocast(values):
            tensors = values.to(dtype), self.weight.to(dtype), self.bias.to(dtype)
            return convolve(*tensors, self._state["stride"], self._state["padding"]).to(values.dtype)


def _is_traced() -> bool:
    """Under `torch.jit.trace`, sizes and values are not to be looked at."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def _check_images(images: Tensor, patch_shape: tuple[int, ...]) -> None:
    axes = len(patch_shape)
    if not _is_traced() and (images.ndim not in (axes, axes + 1) or images.shape[-axes] != patch_shape[0]):
        sides = ", ".join("THW"[1 - axes :])
        raise PatchwhiteError(f"expected images of shape (n, {patch_shape[0]}, {sides}), not {tuple(images.shape)}")


def _product(rows: Tensor, matrix: Tensor) -> Tensor:
    dtype = _exact_type(matrix, "matmul")
    with _no_autocast(rows):
        return nn.functional.linear(rows.to(dtype), matrix.to(dtype)).to(rows.dtype)


def _no_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    device = tensor.device.type
    return (
        torch.autocast(device, enabled=False)
        if device != "meta" and torch.is_autocast_enabled(device)
        else nullcontext()
    )


def _exact_type(weight: Tensor, operation: str) -> torch.dtype:
    """Whitening amplifies rounding. Where float32 may be cut to TF32 or bfloat16, float64 is out of that reach."""
    return torch.float64 if weight.dtype == torch.float32 and _is_cut(weight.device.type, operation) else weight.dtype


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_cut(device: str, operation: str) -> bool:
    on_gpu = torch.backends.cudnn if operation == "conv" else torch.backends.cuda
    backend = {"cuda": on_gpu, "cpu": torch.backends.mkldnn}.get(device)
    return backend is not None and getattr(backend, operation).fp32_precision in ("tf32", "bf16")


class PatchDataset(IterableDataset[Any]):
    """Fresh whitened patches, shuffled, each shaped as `Whiten` gives it; (patch, label) pairs if there are labels.

    One pass yields `count` patches, which distributed ranks and a DataLoader's workers share out. Every pass draws
    new ones, unless `set_epoch` says which. The other arguments are those of `run`; with `split`, only the
    training images are drawn from.
    """

    def __init__(
        self, model: ModelOrFile, inputs: Inputs, *, config: Config = None, **settings: Unpack[Settings]
    ) -> None:
        refuse_others(
            settings,
            ABOUT.keys() - {"format", "scheduler", "shuffle", "positions"},
            "does not apply to a PatchDataset",
        )
        self.model = as_model(model, settings.get("preprocess"))
        chosen = image_settings(config, settings, self.model)[0] | {"scheduler": None, "positions": None}
        self._epochs, self._workers = Epochs(self.model, inputs, chosen), chosen["workers"]
        self.classes = self._epochs.collection.catalog.classes
        self._passes, self._rank = 0, _rank()
        self._epoch = torch.tensor(-1).share_memory_()  # workers that outlive an epoch see it change

    def set_epoch(self, epoch: int) -> None:
        """Make the next passes those of this epoch, the same in every run."""
        if epoch < 0:
            raise PatchwhiteError(f"epoch cannot be {epoch}: count from 0")
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        """Ranks get equal shares, since one with a batch more would wait for the others for ever."""
        self._rank = _rank() or self._rank
        return self._epochs.count // (self._rank or (0, 1))[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rank": _rank() or self._rank}  # a spawned worker is in no process group

    def __iter__(self) -> Iterator[Any]:
        # New workers each start from a copy whose count never moves, but their loader gives them a new seed.
        worker, chosen, count = get_worker_info(), int(self._epoch), len(self)
        epoch = (chosen, 0) if chosen >= 0 else (self._passes, worker.seed - worker.id if worker else 0)
        self._passes += 1
        first, (place, places) = (
            count * (self._rank or (0, 1))[0],
            (worker.id, worker.num_workers) if worker else (0, 1),
        )
        share = slice(first + count * place // places, first + count * (place + 1) // places)
        labels = self._epochs.collection.catalog.labels
        for rows, positions in self._epochs.shuffled(epoch, share, self._workers or (1 if worker else None)):
            patches = self._shaped(rows).unbind()
            yield from patches if labels is None else zip(patches, labels[positions[:, 0]].tolist(), strict=True)

    def _shaped(self, rows: Array) -> Tensor:
        white, shape = torch.from_numpy(rows), self.model._statistics.shape
        return white.unflatten(1, shape).movedim(-1, 1).contiguous() if shape and self.model.keeps_layout else white


def _rank() -> tuple[int, int] | None:
    """This process's place among the distributed ones, and their number."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None
