"""Listing masks or targets, and giving each image its own by the rule in `pairing.py`."""

import string
from dataclasses import dataclass
from typing import Any

import numpy as np

from patchwhite._arrays import Array, changes
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import ReadOptions
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.columns import Columns
from patchwhite._inputs.find import Search
from patchwhite._inputs.headers import Headers
from patchwhite._inputs.on_error import OnError, Skipped
from patchwhite._inputs.pairing import agree_in_order, pair_by_name, require_given_order
from patchwhite._inputs.walk import Walk
from patchwhite._names import without_secrets


@dataclass(frozen=True)
class Partners:
    """All the masks or targets that were given. One that cannot be read matters only if an image needs it."""

    what: str
    catalog: Catalog
    unreadable: dict[int, Skipped]

    @classmethod
    def of(cls, what: str, given: Any, walk: Walk, options: ReadOptions) -> Partners:
        """They are listed as the images of this `walk` were, but with these options."""
        no_labels = Columns(with_labels=False)
        headers = Headers(options, OnError(skips=True), by_folder=False, columns=no_labels, spool=walk.headers.spool)
        try:
            listed = Walk(headers, Search(options.clips, once=False), walk.mapper).catalog(given)
        except PatchwhiteError as error:
            raise PatchwhiteError(f"cannot list the {what}s: {error}") from error
        return cls(what, *listed)

    def by_name(self, images: Catalog, where: str, *, may_share: bool = False) -> Catalog:
        """A source for each source of the images, or for each image if they have no files.

        Those within one file are taken in order.
        """
        names, readable = images.names(), images.is_readable
        theirs = _first_sources(self.catalog)
        partners = self.catalog.names().of_sources(theirs)
        if names.are_paths:
            ours = _first_sources(images)
            parsed = names.of_sources(ours)
        else:
            ours, readable = np.arange(images.n_images), readable.repeat(images.counts)
            digits = min(len(each.stem) - len(each.stem.lstrip(string.digits)) for each in partners)
            parsed = [each._replace(stem=each.stem.zfill(digits)) for each in names.of_images()]  # 7 goes with 007
        files = pair_by_name(
            parsed,
            partners,
            what=self.what,
            where=without_secrets(where),
            optional=np.flatnonzero(~readable[ours]).tolist(),
            may_share=may_share,
        )
        sizes = np.diff(ours, append=len(readable))
        firsts, lasts = theirs[files], np.append(theirs[1:], len(self.catalog))[files] - 1
        entries = np.minimum(np.arange(len(readable)) + (firsts - ours).repeat(sizes), lasts.repeat(sizes))
        self.require_readable(entries[readable])
        return self.catalog.only(entries)

    def in_order(self, images: Catalog) -> Catalog:
        """The catalog of one partner for each image."""
        paired = min(self.catalog.n_images, images.n_images)
        needed = np.flatnonzero(images.is_readable.repeat(images.counts)[:paired])
        self.require_readable(self.catalog.entries_of(needed))
        if self.catalog.n_images != images.n_images:
            odd_one = (
                f"{images.name_of(paired)} has none"
                if paired < images.n_images
                else f"{self.catalog.name_of(paired)} is left over"
            )
            raise PatchwhiteError(
                f"there are {self.catalog.n_images:,} {self.what}s for {images.n_images:,} images, so {odd_one}: "
                "give one for each, in order"
            )
        ours, theirs = images.names(), self.catalog.names()
        if not (ours.are_paths and theirs.are_paths and agree_in_order(ours.of_sources(), theirs.of_sources())):
            require_given_order(images, f"{self.what}s", "give their folder")
        return self.catalog

    def require_readable(self, entries: Array) -> None:
        for entry, fault in self.unreadable.items():
            if entry in entries:
                raise PatchwhiteError(f"cannot read the {self.what} {fault.name}: {fault.reason}")


def _first_sources(catalog: Catalog) -> Array:
    """The place of each file's first source."""
    return np.flatnonzero(changes(catalog.sources["file_id"]))
