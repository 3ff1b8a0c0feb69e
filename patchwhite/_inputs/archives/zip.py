"""Zip archives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from patchwhite._formats.files import SMALL_FILE, File, Store
from patchwhite._formats.open_files import kept_open
from patchwhite._inputs.archives.members import Contents, member_name, note, sample_of


@dataclass(frozen=True)
class _Zip(Store):
    archive: File

    @contextmanager
    def opened(self) -> Iterator[Any]:
        import zipfile

        with self.archive.open() as stream, zipfile.ZipFile(stream) as directory:
            yield directory

    def open(self, file: File) -> IO[bytes]:
        """A large JPEG is inflated only as far as it is read. Other headers need seeks that would inflate it again."""
        if file.address[1] <= SMALL_FILE or not file.name.lower().endswith((".jpg", ".jpeg")):
            return super().open(file)
        with kept_open(self, self.opened) as directory:
            return directory.open(directory.filelist[file.address[0]])  # type: ignore[no-any-return]

    def read(self, file: File) -> bytes:
        with kept_open(self, self.opened) as directory, directory.open(directory.filelist[file.address[0]]) as member:
            # One byte more than it declares reaches its end, where the checksum is tested.
            return member.read(file.address[1] + 1)  # type: ignore[no-any-return]


def list_zip(archive: File, is_image: Callable[[str], bool], contents: Contents) -> None:
    store = _Zip(archive)
    with kept_open(store, store.opened) as directory:
        for place, entry in enumerate(directory.filelist):
            if entry.is_dir() or not (name := member_name(archive, entry.filename)):
                continue
            if name.endswith(".cls"):
                with directory.open(entry) as member:
                    contents.labels[sample_of(name)] = member.read(1024)
            note(File(name, store, (place, entry.file_size)), is_image, contents)
