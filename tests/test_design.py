"""The package's shape."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import patchwhite

PACKAGE = Path(patchwhite.__file__).parent
# Each may import those before it.
ORDER = "version errors arrays threads settings stages readers writers report model pipeline plots sklearn torch cli"
LAYERS = [*ORDER.split(), "__init__", "__main__"]
FOR_STAGES = {
    "numpy",
    "scipy",
    "skimage",
    "patchwhite",
    "collections",
    "dataclasses",
    "enum",
    "functools",
    "itertools",
    "math",
    "typing",
}


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_follow_the_layers():
    for file in PACKAGE.rglob("*.py"):
        layer = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for package, *rest in imports_of(file):
            if package == "patchwhite":
                assert LAYERS.index(rest[0]) <= LAYERS.index(layer), f"{file} imports {rest[0]}"
            assert layer != "stages" or package in FOR_STAGES, f"{file} imports {package}"


@pytest.mark.parametrize(
    ("absent", "use", "extra"),
    [
        ("sklearn", "import patchwhite.sklearn", "sklearn"),
        ("torch", "import patchwhite.torch", "torch"),
        ("distributed", "pw.fit('.', scheduler='tcp://127.0.0.1:1')", "dask"),
        ("zarr", "pw.run('.', out='out', format='zarr')", "dask"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, absent, use, extra):
    script = f"import sys; sys.modules[{absent!r}] = None; import patchwhite as pw; {use}"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert f"needs the '{extra}' extra" in ended.stderr.splitlines()[-1]
