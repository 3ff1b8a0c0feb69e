"""Patches as PyTorch datasets."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, default_collate, get_worker_info

from patchwhite._arrays import Array
from patchwhite._engine.epochs import Epochs
from patchwhite._errors import PatchwhiteError
from patchwhite._inputs.config import Config
from patchwhite._inputs.splits import refuse_new_images
from patchwhite._inputs.walk import Inputs
from patchwhite._loading import ModelOrFile, as_model
from patchwhite._options import image_settings, open_job
from patchwhite._outputs.result_folder import map_again
from patchwhite._resolving import refuse_others
from patchwhite._sample import Sample, StoredRows
from patchwhite._split_record import SPLITS
from patchwhite.settings import ABOUT, Settings
from patchwhite.torch._items import items_at

ANY_SHARES = (1.0, 0.0)  # for images that all have their places in a model's split


def as_dataset(sample: Sample) -> Dataset[Any]:
    """The patches of a `Sample` or a `Result`, or of one of its splits, as a map-style dataset.

    An item is a (c, h, w) tensor, or (k,) for the pca methods. With labels or targets it is a tuple of the patch, its
    label and its target. A target is (r h, r w), with its channels first if it has several.
    """
    if not isinstance(sample, Sample):
        raise PatchwhiteError(
            f"a {type(sample).__name__} is no sample: give what run, sample or load_result returned, or a split of it"
        )
    return SampleDataset(sample)


class SampleDataset(Dataset[Any]):
    """Reads a loader's whole batch at once."""

    def __init__(self, sample: Sample) -> None:
        self.classes = sample.classes
        self._arrays = sample._arrays
        self._tile_shape = sample._tile_shape

    def __len__(self) -> int:
        return len(self._arrays.positions)

    def __getitem__(self, index: int | slice | Sequence[int]) -> Any:
        """An item or, as from a `TensorDataset`, a batch of several."""
        if isinstance(index, slice):
            index = range(len(self))[index]
        rows = np.asarray(index)
        return default_collate(self.__getitems__(rows)) if rows.ndim else self.__getitems__(rows[None])[0]

    def __getitems__(self, indices: Sequence[int] | Array) -> list[Any]:
        return items_at(self._arrays, np.asarray(indices), self._tile_shape)

    def __getstate__(self) -> dict[str, Any]:
        """A memory map would be pickled whole, so a loader's worker maps the files for itself."""
        return vars(self) | {"_arrays": self._arrays.stored or self._arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_arrays"], StoredRows):
            self._arrays = map_again(state["_arrays"])


class PatchDataset(IterableDataset[Any]):
    """Fresh whitened patches, shuffled. The items are like those of `as_dataset`.

    One pass yields `count` patches, which distributed ranks and a DataLoader's workers share out. Every pass draws
    new ones, unless `set_epoch` says which. The other arguments are those of `run`.

    `subset` is the split to draw from: one of `split` or else of the model's own. With `split`, it is "train" unless
    it is given. With neither, all the images are drawn from.
    """

    def __init__(
        self,
        model: ModelOrFile,
        inputs: Inputs,
        *,
        subset: Literal["train", "val", "test"] | None = None,
        config: Config = None,
        **settings: Unpack[Settings],
    ) -> None:
        refuse_others(
            settings,
            ABOUT.keys() - {"format", "scheduler", "shuffle", "positions"},
            "does not apply to a PatchDataset",
        )
        self.model = as_model(model, settings.get("preprocess"))
        chosen = image_settings(config, settings, self.model)[0] | {"scheduler": None, "positions": None}
        if subset not in (None, *SPLITS):
            raise PatchwhiteError(f"subset cannot be {subset!r}: choose one of {', '.join(SPLITS)}")
        record = self.model._statistics.split_record if subset and not chosen["split"] else None
        if record:
            chosen["split"] = ANY_SHARES
        with open_job(inputs, chosen, self.model, private=False) as job:
            self._epochs = Epochs(job, self.model, subset or "train")
        if record:
            refuse_new_images(job.catalog, record)
        self.classes = self._epochs.catalog.classes
        self._workers = chosen["workers"]
        self._passes = 0
        self._rank = _rank()
        self._epoch = torch.tensor(-1).share_memory_()  # workers that outlive an epoch see it change

    def set_epoch(self, epoch: int) -> None:
        """Make the next passes those of this epoch, the same in every run."""
        if epoch < 0:
            raise PatchwhiteError(f"epoch cannot be {epoch}: count from 0")
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        """This rank's share. All are equal, since a rank with a batch more would wait for the others for ever."""
        _, n_ranks = self._known_rank()
        return self._epochs.count // n_ranks

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rank": _rank() or self._rank}  # a spawned worker is in no process group

    def __iter__(self) -> Iterator[Any]:
        worker, count = get_worker_info(), len(self)
        epoch = (int(self._epoch), 0)
        if self._epoch < 0:
            # New workers each start from a copy whose count never moves, but their loader gives them a new seed.
            epoch = (self._passes, worker.seed - worker.id if worker else 0)
        self._passes += 1
        rank, _ = self._known_rank()
        place, places = (worker.id, worker.num_workers) if worker else (0, 1)
        share = slice(count * rank + count * place // places, count * rank + count * (place + 1) // places)
        tile_shape = self.model._preprocessing.shape if self.model.keeps_layout else None
        for arrays, rows in self._epochs.shuffled(epoch, share, self._workers or (1 if worker else None)):
            yield from items_at(arrays, rows, tile_shape)

    def _known_rank(self) -> tuple[int, int]:
        self._rank = _rank() or self._rank
        return self._rank or (0, 1)


def _rank() -> tuple[int, int] | None:
    """This process's place among the distributed ones, and their number."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None
