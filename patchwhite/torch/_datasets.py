"""Patches as PyTorch datasets."""

from collections.abc import Iterator
from typing import Any, Unpack

import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from patchwhite._arrays import Array
from patchwhite._engine.epochs import Epochs
from patchwhite._errors import PatchwhiteError
from patchwhite._inputs.config import Config
from patchwhite._inputs.walk import Inputs
from patchwhite._loading import ModelOrFile, as_model
from patchwhite._options import image_settings, open_job
from patchwhite._resolving import refuse_others
from patchwhite.settings import ABOUT, Settings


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
        with open_job(inputs, chosen, self.model, private=False) as job:
            self._epochs = Epochs(job, self.model)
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
        labels = self._epochs.catalog.labels
        for rows, positions in self._epochs.shuffled(epoch, share, self._workers or (1 if worker else None)):
            patches = self._shaped(rows).unbind()
            yield from patches if labels is None else zip(patches, labels[positions[:, 0]].tolist(), strict=True)

    def _known_rank(self) -> tuple[int, int]:
        self._rank = _rank() or self._rank
        return self._rank or (0, 1)

    def _shaped(self, rows: Array) -> Tensor:
        white, shape = torch.from_numpy(rows), self.model._preprocessing.shape
        return white.unflatten(1, shape).movedim(-1, 1).contiguous() if shape and self.model.keeps_layout else white


def _rank() -> tuple[int, int] | None:
    """This process's place among the distributed ones, and their number."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None
