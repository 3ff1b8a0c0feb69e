"""An output folder that holds the old result or the new one, never a part of either.

A result is built in a hidden folder, then swapped in by renames. The summary goes out first and comes in
last, so whatever has a summary is whole. A journal lets the next run undo a swap that was killed halfway.
"""

import json
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from patchwhite._errors import PatchwhiteError, some_of
from patchwhite._version import __version__

SUMMARY = "summary.json"
FOLDER_VERSION = 2
FILTERED = "images"
ZARR = "patches.zarr"  # the one folder that counts as a file


def written_files(folder: Path) -> list[str]:
    """What patchwhite wrote into this folder, as relative paths; nothing if it holds no result."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        files = [PurePosixPath(file) for file in summary["files"]] if summary["patchwhite"] else []
    except OSError, ValueError, KeyError, TypeError:
        return []  # absent, or someone else's
    # These files may be deleted, so an edited list must not lead out of the folder, or name a user's subfolder.
    inside = [str(file) for file in files if file.parts and not file.is_absolute() and ".." not in file.parts]
    return [file for file in inside if file == ZARR or not (folder / file).is_dir()]


class Terminated(SystemExit):
    """The process was asked to end."""


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP would end the process at once, and leave hidden files. A program's own handlers stay."""

    def end(number: int, _: object) -> None:
        raise Terminated(128 + number)

    ending = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    on_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in ending if on_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def identity_of(path: Path) -> tuple[int, int] | None:
    """What changes when a file, or the result in a folder, is replaced."""
    try:
        status = (path / SUMMARY if path.is_dir() else path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def what_is_left(path: Path, before: tuple[int, int] | None) -> str:
    """After a job on `path` was cut short."""
    now = identity_of(path)
    return "any earlier result is kept" if now in (before, None) else f"{path} holds the new result, which is complete"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _cleaning_up_on_signals(), draft.open("wb") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise PatchwhiteError(f"cannot write {path}: {error.strerror or error}") from error


WORK = ".patchwhite-work"


class OutputFolder:
    """Write into `new`, then `finish`."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path = path
        self.overwrite = overwrite
        self.work = path.absolute() / WORK
        self.new = self.work / "new"
        self.scratch = self.work / "scratch"
        self._old = self.work / "old"
        self._journal = self.work / "journal.json"

    def claim(self, files: Iterable[str]) -> None:
        """Refuse if writing these files would replace anything that may not be replaced."""
        ours = set(written_files(self.path))
        if ours and not self.overwrite:
            raise PatchwhiteError(
                f"{self.path} already holds a result: pass --overwrite (overwrite=True) to replace it, "
                "or choose another folder"
            )
        wanted = [self.path / file for file in (SUMMARY, *files) if file not in ours]
        taken = [str(path) for path in wanted if os.path.lexists(path) or path.parent.is_file()]
        if taken:
            raise PatchwhiteError(
                f"patchwhite did not write {some_of(taken)}, and will not replace what is not its own: "
                "move that away, or choose another folder"
            )

    def protect(self, inputs: Iterable[str | Path]) -> None:
        """Refuse if an input belongs to the result that would be replaced."""
        doomed = {(self.path / file).resolve() for file in written_files(self.path)}
        names = {path.name for path in doomed}
        for each in inputs if doomed else []:
            if Path(each).name in names and Path(each).resolve() in doomed:
                raise PatchwhiteError(f"the input {each} would be replaced by the result: choose another folder")

    def finish(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Swap the new result in. Returns the summary as it was written."""
        files = sorted(_units(self.new, self.new))
        self.claim(files)
        stamp = {"patchwhite": __version__, "format_version": FOLDER_VERSION}
        summary = stamp | summary | {"files": [*files, SUMMARY]}
        (self.new / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
        outgoing = sorted(written_files(self.path), key=lambda file: file != SUMMARY)
        (self.work / "draft.json").write_text(json.dumps(files))
        (self.work / "draft.json").replace(self._journal)
        for file in outgoing:
            if os.path.lexists(self.path / file):
                _move(self.path / file, self._old / file)
        for file in [*files, SUMMARY]:
            _move(self.new / file, self.path / file)
        _prune(self.path, outgoing)
        return summary

    def tidy(self) -> None:
        """Undo a swap that did not finish, and clear what is left of any run."""
        if self._journal.exists() and (self.new / SUMMARY).exists():
            for file in json.loads(self._journal.read_text()):
                if not (self.new / file).exists() and (self.path / file).exists():
                    _move(self.path / file, self.new / file)
            for file in sorted(_units(self._old, self._old), key=lambda file: file == SUMMARY):
                _move(self._old / file, self.path / file)
        self._journal.unlink(missing_ok=True)
        for folder in (self.new, self.scratch, self._old):
            if folder.exists():
                shutil.rmtree(folder)


@contextmanager
def output_folder(path: str | os.PathLike[str], overwrite: bool, files: Iterable[str]) -> Iterator[OutputFolder]:
    """Hold `path` for one run, which is going to write these `files`."""
    folder = OutputFolder(Path(path).expanduser(), overwrite)
    before = identity_of(folder.path)
    try:
        with _cleaning_up_on_signals(), _locked(folder):
            folder.tidy()
            before = identity_of(folder.path)
            try:
                folder.claim(files)
                folder.new.mkdir()
                folder.scratch.mkdir()
                yield folder
            finally:
                folder.tidy()
    except OSError as error:
        raise PatchwhiteError(
            f"cannot write to {folder.path}: {error.strerror or error}; {what_is_left(folder.path, before)}"
        ) from error


@contextmanager
def _locked(folder: OutputFolder) -> Iterator[None]:
    from filelock import FileLock, Timeout

    created = not folder.path.exists()
    folder.work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.work / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise PatchwhiteError(f"another run is writing to {folder.path}: wait, or choose another folder") from None
    try:
        yield
    finally:
        lock.release()
        # These fail, rightly, if there is anything left to keep.
        with suppress(OSError):
            for leftover in ("lock", "draft.json"):
                (folder.work / leftover).unlink(missing_ok=True)
            folder.work.rmdir()
            if created:
                folder.path.rmdir()


def _units(folder: Path, root: Path) -> Iterator[str]:
    """The files below a folder, relative to `root`. A Zarr array counts as one."""
    for path in folder.iterdir() if folder.exists() else []:
        if path.is_dir() and not path.is_symlink() and path != root / ZARR:
            yield from _units(path, root)
        else:
            yield path.relative_to(root).as_posix()


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _prune(root: Path, files: list[str]) -> None:
    """Remove the subfolders that the old result leaves empty."""
    for folder in sorted({parent for file in files for parent in Path(file).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (root / folder).rmdir()
