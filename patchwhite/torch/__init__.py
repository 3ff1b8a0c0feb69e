"""PyTorch layers and datasets over the same core. Tensors are channels-first, as PyTorch has them."""

from patchwhite._errors import needs_extra

with needs_extra("torch", "patchwhite.torch"):
    from patchwhite.torch._datasets import PatchDataset, as_dataset
    from patchwhite.torch._layers import Whiten, WhiteningConv2d, WhitenPatches

__all__ = ["PatchDataset", "Whiten", "WhitenPatches", "WhiteningConv2d", "as_dataset"]
