"""Files behind URLs. fsspec finds and opens them."""

import io
import re
from dataclasses import dataclass
from typing import IO, Any

from patchwhite._errors import PatchwhiteError
from patchwhite._formats.files import File, Store
from patchwhite._names import without_secrets

FETCHED_WHOLE = 2**25  # bytes: a smaller file comes in one request, which any server can answer


@dataclass(frozen=True)
class Remote(Store):
    """Files below one URL. Their names start with `shown`, where their paths start with `root`."""

    system: Any
    root: str
    shown: str

    def file(self, name: str) -> File:
        return File(name, self)

    def read(self, file: File) -> bytes:
        with self.open(file) as stream:
            return stream.read()

    def open(self, file: File) -> IO[bytes]:
        path = self.root + file.name.removeprefix(self.shown)
        if (self.system.size(path) or 0) > FETCHED_WHOLE:
            return self.system.open(path, "rb", block_size=2**20)  # type: ignore[no-any-return]
        return io.BytesIO(self.system.cat_file(path))


def list_url(url: str, is_file: bool) -> tuple[Remote, list[str], bool]:
    """The files that a URL stands for, and whether it was searched for them. `is_file` if its name tells that."""
    from fsspec.core import url_to_fs

    shown = without_secrets(url)
    try:
        system, path = url_to_fs(url, use_listings_cache=False)
        pattern = re.search(r"[^/]*[*[]", path) if re.search(r"[*[]", shown) else None
        if not pattern and (is_file or not system.isdir(path)):
            system.info(path)
            return Remote(system, path, shown), [shown], False
        root = path[: pattern.start()] if pattern else path.rstrip("/") + "/" * bool(path)
        # A folder that a pattern matches is searched too, unless the pattern is for files.
        matches = system.glob(path) if pattern else [root]
        paths = matches if is_file else [each for match in matches for each in system.find(match)]
    except FileNotFoundError as error:
        raise PatchwhiteError(f"no such file or folder: {shown}") from error
    except Exception as error:
        raise PatchwhiteError(f"cannot open {shown}: {str(error).replace(url, shown)}") from error
    store = Remote(system, root, re.sub(r"[^/]*[*[].*", "", shown).removesuffix("/") + "/")
    below = (each.removeprefix(root) for each in paths if each.startswith(root))
    return store, [store.shown + each for each in below if not re.search(r"(^|/)\.", each)], True
