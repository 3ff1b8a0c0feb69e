"""Whether a job gains from a second thread.

Threads share the interpreter, and hand it over around every call into NumPy or a decoder. A handover takes about as
long as working on 20,000 values. So where the calls are that brief, two threads are slower than one.
"""

import numpy as np

from patchwhite._arrays import changes
from patchwhite._engine.sampler import Sampler
from patchwhite._formats.decoder import Uncompressed
from patchwhite._formats.files import Store
from patchwhite._formats.source import Layout
from patchwhite._inputs.batch import STACKED_PIXELS
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.items import Spooled
from patchwhite._inputs.memory import Held
from patchwhite._inputs.spool import Spool
from patchwhite._names import is_url
from patchwhite._preprocessing.user_function import UserFunction

# Work is counted in values of patches.
WORK_PER_READ = 2**16  # from here on, the work on what one read gives outweighs its handovers
READS_TO_START = 16  # starting the threads costs as much as so many reads
DECODED_PIXEL, COPIED_PIXEL = 2, 0.25


def gains_from_threads(catalog: Catalog, sampler: Sampler, count: int) -> bool:
    """Whether taking so many patches from these images is mostly work that threads can do side by side."""
    if sampler.reader.preprocessing.find(UserFunction) or is_url(catalog[0].name):  # either may take any time
        return True
    if catalog.targets and sampler.targets and gains_from_threads(catalog.targets, sampler.targets, count):
        return True
    pixel_costs = np.array([_pixel_cost(sampler, *kind, masked=bool(catalog.masks)) for kind in catalog.table])
    of_sources = (pixel_costs * catalog.extents.prod(axis=1))[catalog.kinds] * catalog.counts
    share_read = min(1, count / catalog.n_images)
    work = share_read * float(of_sources.sum()) + count * sampler.width
    return work > WORK_PER_READ * (share_read * _count_reads(catalog, sampler) + READS_TO_START)


def _pixel_cost(sampler: Sampler, store: Store, layout: Layout, *, masked: bool) -> float:
    is_raw = isinstance(layout.read, Uncompressed | Spooled)
    is_at_hand = store.is_in_memory if isinstance(store, Held) else is_raw and isinstance(store, Spool)
    if not is_at_hand:
        return COPIED_PIXEL if is_raw else DECODED_PIXEL
    goes_over_all = masked or sampler.reader.preprocessing.reading or sampler.may_have_holes(layout)
    return COPIED_PIXEL if goes_over_all else 0


def _count_reads(catalog: Catalog, sampler: Sampler) -> int:
    """How many sources cannot be read with the one before them."""
    kinds = catalog.kinds
    stands_alone = (catalog.decoders < 0) | (catalog.extents.prod(axis=1) > STACKED_PIXELS)
    stacks = catalog.stacks[kinds] if sampler.allows_padding else kinds
    return int(np.count_nonzero(stands_alone[kinds] | changes(stacks)))
