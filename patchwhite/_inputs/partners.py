"""Listing masks or targets, and giving each image its own by the rule in `pairing.py`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from patchwhite._arrays import Array
from patchwhite._errors import PatchwhiteError
from patchwhite._formats.source import ReadOptions
from patchwhite._inputs.catalog import Catalog
from patchwhite._inputs.columns import Columns
from patchwhite._inputs.find import Search
from patchwhite._inputs.given_order import agree_in_order, require_given_order, require_no_accident
from patchwhite._inputs.headers import Headers
from patchwhite._inputs.on_error import OnError, Skipped
from patchwhite._inputs.pairing import pair_by_name
from patchwhite._inputs.stems import padded_like
from patchwhite._inputs.walk import Walk
from patchwhite._names import without_secrets


@dataclass(frozen=True)
class Partners:
    """All the masks or targets that were given. One that cannot be read matters only if an image needs it."""

    what: str
    catalog: Catalog
    unreadable: dict[int, Skipped]
    where: str
    """For messages."""

    @classmethod
    def of(cls, what: str, given: Any, walk: Walk, options: ReadOptions) -> Partners:
        """They are listed as the images of this `walk` were, but with these options."""
        no_labels = Columns(with_labels=False)
        headers = Headers(options, OnError(skips=True), by_folder=False, columns=no_labels, spool=walk.headers.spool)
        try:
            listed = Walk(headers, Search(options.clips, once=False), walk.mapper).catalog(given)
        except PatchwhiteError as error:
            raise PatchwhiteError(f"cannot list the {what}s: {error}") from error
        return cls(what, *listed, where=without_secrets(given) if isinstance(given, str) else f"the list of {what}s")

    def files_by_name(self, images: Catalog, *, may_share: bool = False) -> Array:
        """The number of a partner file for each of the images' files, or for each image if they have no files."""
        partners = self.catalog.names().of_sources(self.catalog.file_firsts[:-1])
        if images.names().are_paths:
            firsts = images.file_firsts[:-1]
            names, is_readable = images.names().of_sources(firsts), images.is_readable[firsts]
        else:
            names = padded_like(images.names().of_images(), partners)
            is_readable = images.is_readable_image
        optional = np.flatnonzero(~is_readable).tolist()
        paired = pair_by_name(names, partners, what=self.what, where=self.where, optional=optional, may_share=may_share)
        files = np.array(paired).clip(0)  # any will do for an unreadable image
        self.require_readable(self.catalog.file_firsts[files[is_readable]])
        return files

    @cached_property
    def were_found(self) -> bool:
        """Whether they are from folders, globs or archives, and so have no order that the user gave."""
        return len(self.catalog.found_files()) > 0

    def in_order(self, images: Catalog) -> Catalog:
        """The catalog of one partner for each image."""
        paired = min(self.catalog.n_images, images.n_images)
        needed = np.flatnonzero(images.is_readable_image[:paired])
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
        if images.names().are_paths and self.catalog.names().are_paths:
            ours, theirs = images.names().of_sources(), self.catalog.names().of_sources()
            if agree_in_order(ours, theirs):
                return self.catalog
            require_no_accident(ours, theirs, self.what)
        require_given_order(images, f"{self.what}s", "give their folder")
        return self.catalog

    def require_readable(self, entries: Array) -> None:
        needed = entries[np.isin(entries, list(self.unreadable))]
        if len(needed):
            fault = self.unreadable[int(needed[0])]
            raise PatchwhiteError(f"cannot read the {self.what} {fault.name}: {fault.reason}")
