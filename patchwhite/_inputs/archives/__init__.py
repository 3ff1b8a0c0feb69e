"""Files that hold image files: zip and tar archives, and Parquet tables. Nothing is unpacked to disk."""

import os
from collections import Counter
from collections.abc import Callable

from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._formats.files import File
from patchwhite._formats.source import UnreadableError, decoding
from patchwhite._inputs.archives.members import MISSING, Contents, Member, sample_of
from patchwhite._inputs.archives.parquet import list_parquet
from patchwhite._inputs.archives.tar import list_tar
from patchwhite._inputs.archives.zip import list_zip
from patchwhite._inputs.columns import Columns
from patchwhite._inputs.labels import label_in_text

ARCHIVE_SUFFIXES = (".zip", ".parquet", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz", ".tgz", ".tbz2", ".txz")


def list_archive(archive: File, is_image: Callable[[str], bool], columns: Columns) -> Contents:
    """An archive's images, sorted by name, or a table's in the order of its rows."""
    contents, name = Contents(), archive.name.lower()
    try:
        with decoding(archive.name):
            if name.endswith(".parquet"):
                list_parquet(archive, columns, contents)
            else:
                (list_zip if name.endswith(".zip") else list_tar)(archive, is_image, contents)
    except UnreadableError as error:
        contents.fault = UnreadableError(error.name, error.reason)
    if not name.endswith(".parquet"):
        contents.members.sort(key=lambda member: os.fsencode(member.file.name))
    if contents.labels and columns.label in (None, "cls"):
        contents.members = _with_webdataset_labels(archive, contents.members, contents.labels, columns.image)
    return contents


def _with_webdataset_labels(
    archive: File, members: list[Member], labels: dict[str, bytes], variable: str | None
) -> list[Member]:
    endings = {member.file.name.removeprefix(sample_of(member.file.name) + "."): None for member in members}
    if variable in endings:
        members = [each for each in members if each.file.name == f"{sample_of(each.file.name)}.{variable}"]
    if max(Counter(sample_of(member.file.name) for member in members).values(), default=1) > 1:
        raise PatchwhiteError(
            f"{archive.name} has several images in a sample: set variable to one of {some_of([*endings], 8)}"
        )

    def labelled(member: Member) -> Member:
        label = label_in_text(labels.get(sample_of(member.file.name), b"").decode(errors="replace"))
        return member._replace(label=MISSING if label is None else label)

    return [labelled(member) for member in members]
