"""A model's whitening as PyTorch layers."""

import json
import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from patchwhite._arrays import Array, from_tensor
from patchwhite._errors import PatchwhiteError
from patchwhite._loading import ModelOrFile, as_model
from patchwhite._preprocessing import Preprocessing
from patchwhite._preprocessing.conversion import Conversion
from patchwhite._preprocessing.cut_patches import conversion_for, finite_values, forbidden_values, refuse_forbidden
from patchwhite._preprocessing.patch_steps import Window
from patchwhite._preprocessing.scale import IntensityScale
from patchwhite.model import Model
from patchwhite.settings import DEFAULTS, model_settings, recorded

Sides = int | tuple[int, ...]
PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]

PIXEL_TYPES = (
    torch.bool,
    torch.uint8,
    torch.uint16,
    torch.uint32,
    torch.uint64,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
)
FIRST_BATCHES = 16  # the very first may be random numbers, to try the shapes, or one bright image
MOST_LOOKED_AT = 50_000  # values of a batch


class _Layer(nn.Module):
    """Takes what `model.transform` takes. All that decides its output is in its buffers and its extra state."""

    def __init__(self, model: Model, prepared: bool | None, max_value: float | None, **more: Any) -> None:
        super().__init__()
        scale = model._preprocessing.scale
        state = {
            "settings": recorded(model_settings(model.settings)),
            "scale": scale.record() if scale else None,
            "shape": model._preprocessing.shape,
            "keeps_layout": model.keeps_layout,
            "prepared": prepared,
            "max_value": max_value,
        }
        self._adopt(more | state)

    def get_extra_state(self) -> Tensor:
        """JSON in a tensor, which every way of saving weights can hold."""
        return torch.from_numpy(np.frombuffer(json.dumps(self._state).encode(), np.uint8).copy())

    def set_extra_state(self, state: Tensor) -> None:
        self._adopt(json.loads(state.to("cpu", torch.uint8).numpy().tobytes()))

    def extra_repr(self) -> str:
        return f"{self.settings['method']}, patch_shape={self.patch_shape}"

    def _adopt(self, state: dict[str, Any]) -> None:
        self._state = state
        self.settings = DEFAULTS | state["settings"]
        shape = tuple(state["shape"] or ())
        self.patch_shape = (shape[-1], *shape[:-1]) if shape else ()
        self._preprocessing = Preprocessing()
        if state["scale"]:
            scale = IntensityScale.from_record(state["scale"])
            self._preprocessing = replace(Preprocessing.of(self.settings, shape), scale=scale)
        # What each type tells on its own is worked out now, since `torch.compile` could not follow that.
        self._by_type: dict[torch.dtype, Conversion | None] = {}
        self._faults: dict[torch.dtype, str] = {}
        for dtype in (torch.float32, *PIXEL_TYPES):
            try:
                self._by_type[dtype] = self._conversion_for(dtype, None)
            except PatchwhiteError as error:
                self._faults[dtype] = str(error)
        self._looks_left = dict.fromkeys((torch.float32, *PIXEL_TYPES), FIRST_BATCHES)

    def _keep(self, **arrays: Array) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(np.array(array, self.settings["dtype"], order="C")))

    def _prepared(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        """The pixels after the reading steps, by the model's own rules."""
        values = pixels.to(dtype)
        if self._preprocessing.scale is None:
            return values
        conversion = self._conversion(pixels)
        forbidden = []
        if conversion or not self._state["prepared"]:
            forbidden = forbidden_values(self._preprocessing, values, conversion, pixels.dtype.is_signed)
        if conversion:
            values = conversion.of_tensor(values)
        if forbidden and _has_values(pixels):
            refuse_forbidden(self._preprocessing, forbidden)
            return values
        for where, _ in forbidden:  # a compiled graph cannot raise
            values = values.masked_fill(where, math.nan)
        return values

    def _conversion(self, pixels: Tensor) -> Conversion | None:
        """What brings these pixels through the reading steps; None if they are prepared.

        Looking at values makes a GPU wait, so that stops once the first batches have settled how its type is read.
        """
        kind = torch.float32 if pixels.is_floating_point() else pixels.dtype
        if not torch.compiler.is_compiling() and self._looks_left[kind] and _has_values(pixels):
            rows = self._some_rows(pixels)
            if (values := finite_values(rows)).size:
                conversion = self._conversion_for(kind, rows)
                # Where the values decided, they must be looked at each time. A constant batch tells nothing.
                if kind in self._by_type and conversion == self._by_type[kind] and values.min() < values.max():
                    self._looks_left[kind] -= 1
                return conversion
        if kind in self._faults:
            raise PatchwhiteError(self._faults[kind])
        return self._by_type[kind]

    def _conversion_for(self, kind: torch.dtype, rows: Array | None) -> Conversion | None:
        if self._preprocessing.scale is None:
            return None
        stored = np.dtype(str(kind).removeprefix("torch."))
        prepared, max_value = self._state["prepared"], self._state["max_value"]
        return conversion_for(self._preprocessing, stored, np.dtype(np.float64), rows, prepared, max_value)

    def _some_rows(self, pixels: Tensor) -> Array:
        """Values from all over a batch, in as many rows as it has room for patches."""
        step = pixels.numel() // MOST_LOOKED_AT | 1  # odd, so as not to keep to one column
        few: Array = from_tensor(pixels.detach().flatten()[::step])
        count = min(len(few), max(1, pixels.numel() // math.prod(self.patch_shape)))
        return few[: len(few) // count * count].reshape(count, -1)


class _OnPatches(_Layer):
    mean: Tensor
    whitening: Tensor

    def __init__(self, model: Model, prepared: bool | None, max_value: float | None, **more: Any) -> None:
        super().__init__(model, prepared, max_value, **more)
        if window := _final_window(model._preprocessing):
            self._keep(mean=window.preimage(model.mean), whitening=window.fold(model.whitening))
        else:
            self._keep(mean=model.mean, whitening=model.whitening)

    def _adopt(self, state: dict[str, Any]) -> None:
        super()._adopt(state)
        if _final_window(self._preprocessing):  # it is in the buffers
            self._preprocessing = replace(self._preprocessing, normalizing=self._preprocessing.normalizing[:-1])

    def _centered(self, rows: Tensor) -> Tensor:
        """Prepared (..., d) rows, whose channels vary fastest, after normalizing and less the model's mean."""
        with _no_autocast(rows):
            centered: Tensor = self._preprocessing.normalize(rows) - self.mean
        return centered


def _final_window(preprocessing: Preprocessing) -> Window | None:
    last = preprocessing.normalizing[-1] if preprocessing.normalizing else None
    return last if isinstance(last, Window) else None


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
        rows = self._as_rows(self._prepared(patches, self.mean.dtype))
        white = _product(self._centered(rows), self.whitening.T)
        return self._as_patches(white) if self._state["keeps_layout"] else white

    def inverse(self, white: Tensor) -> Tensor:
        """`model.inverse_transform`, in the shape that `forward` takes. A removed mean or contrast stays removed."""
        laid_out = self._state["keeps_layout"] and self.patch_shape
        self._check(white, self.patch_shape if laid_out else (len(self.whitening),))
        rows = (self._as_rows(white) if laid_out else white).to(self.mean.dtype)
        return self._as_patches(_product(rows, self.dewhitening.T) + self.windowed_mean)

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
        windows = self._windows(self._prepared(images, self.mean.dtype))
        axes = len(self.patch_shape) - 1
        # With a column for each position, whole lines of the image are copied, and the result needs no transposing.
        planes = windows.flatten(-2 * axes - 1, -axes - 1)  # (..., d, *positions)
        columns = planes.flatten(-axes)  # (..., d, n_positions)
        centered = self._centered(columns.mT).mT
        white = _product(self.whitening, centered)
        return white.reshape(*white.shape[:-1], *windows.shape[-axes:]).contiguous()

    def _windows(self, images: Tensor) -> Tensor:
        """A (..., *patch, c, *positions) view of (..., c, *extent) images."""
        sides, stride = self.patch_shape[1:], self._state["stride"]
        axes = len(sides)
        strides = [stride] * axes if isinstance(stride, int) else stride
        windows = images
        for side, step in zip(sides, strides, strict=True):
            windows = windows.unfold(-axes, side, step)
        for _ in sides:  # `unfold` has put the patch's axes last
            windows = windows.movedim(-1, -2 * axes - 1)
        return windows


class WhiteningConv2d(_Layer):
    """`model.transform` at every position of (n, c, H, W) images, with one channel for each of its outputs.

    The weights are buffers, so no optimizer changes them. `padding` and `padding_mode` are those of `Conv2d`. Zeros
    make an edge around the image, which whitening amplifies; "reflect" and "replicate" do not.
    """

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        model: ModelOrFile,
        *,
        stride: Sides = 1,
        padding: Sides | Literal["same", "valid"] = 0,
        padding_mode: PaddingMode = "zeros",
        prepared: bool | None = None,
        max_value: float | None = None,
    ) -> None:
        model = as_model(model)
        if padding_mode not in get_args(PaddingMode):
            modes = ", ".join(get_args(PaddingMode))
            raise PatchwhiteError(f"padding_mode cannot be {padding_mode!r}: choose one of {modes}")
        super().__init__(model, prepared, max_value, stride=stride, padding=padding, padding_mode=padding_mode)
        weight, bias = model.conv_weights(prepared=True)
        self._keep(weight=weight, bias=bias)

    def forward(self, images: Tensor) -> Tensor:
        _check_images(images, self.patch_shape)
        values, dtype = self._prepared(images, self.weight.dtype), _exact_type(self.weight, "conv")
        convolve = nn.functional.conv2d if len(self.patch_shape) == 3 else nn.functional.conv3d
        padding, mode = self._state["padding"], self._state.get("padding_mode", "zeros")
        with _no_autocast(values):
            if mode != "zeros":
                values, padding = nn.functional.pad(values, _margins(padding, self.patch_shape[1:]), mode), 0
            tensors = values.to(dtype), self.weight.to(dtype), self.bias.to(dtype)
            return convolve(*tensors, self._state["stride"], padding).to(values.dtype)


def _margins(padding: Sides | str, patch: tuple[int, ...]) -> list[int]:
    """What a convolution's `padding` adds before and after each axis, from the last axis on, as `pad` takes it."""
    if isinstance(padding, str):
        totals = [{"same": side - 1, "valid": 0}[padding] for side in patch]
    else:
        totals = [2 * each for each in ([padding] * len(patch) if isinstance(padding, int) else padding)]
    return [margin for total in reversed(totals) for margin in (total // 2, total - total // 2)]


def _is_traced() -> bool:
    """Whether TorchScript traces, as for TensorBoard's graph. Sizes and values are then not to be looked at."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def _has_values(pixels: Tensor) -> bool:
    """Whether the values can be looked at: not while a graph is made, under `vmap`, or on the meta device."""
    if torch.compiler.is_compiling() or _is_traced() or pixels.is_meta or not pixels.numel():
        return False
    if pixels.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    try:
        from_tensor(pixels.detach()[(0,) * pixels.ndim])
    except RuntimeError, NotImplementedError:
        return False
    return True


def _check_images(images: Tensor, patch_shape: tuple[int, ...]) -> None:
    axes = len(patch_shape)
    if not _is_traced() and (images.ndim not in (axes, axes + 1) or images.shape[-axes] != patch_shape[0]):
        sides = ", ".join("THW"[1 - axes :])
        raise PatchwhiteError(f"expected images of shape (n, {patch_shape[0]}, {sides}), not {tuple(images.shape)}")


def _product(left: Tensor, right: Tensor) -> Tensor:
    """The matrix product, at the full precision of the factors' type."""
    dtype = _exact_type(left, "matmul")
    with _no_autocast(left):
        return torch.matmul(left.to(dtype), right.to(dtype)).to(left.dtype)


def _no_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    device = tensor.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()


def _exact_type(weight: Tensor, operation: str) -> torch.dtype:
    """The type to compute in: float64 where float32 may be cut to TF32 or bfloat16, since whitening amplifies that."""
    return torch.float64 if weight.dtype == torch.float32 and _is_cut(weight.device.type, operation) else weight.dtype


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_cut(device: str, operation: str) -> bool:
    on_gpu = torch.backends.cudnn if operation == "conv" else torch.backends.cuda
    backend = {"cuda": on_gpu, "cpu": torch.backends.mkldnn}.get(device)
    return backend is not None and getattr(backend, operation).fp32_precision in ("tf32", "bf16")
