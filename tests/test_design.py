"""The package's shape."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import patchwhite

PACKAGE = Path(patchwhite.__file__).parent
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def imports_of(file):
    """The package's own modules that a file imports, late or only for their types."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from filter(MODULES.__contains__, (name if name in MODULES else node.module for name in names))


def test_no_imports_go_in_a_circle():
    order = list(TopologicalSorter({name: set(imports_of(file)) for name, file in MODULES.items()}).static_order())
    assert order.index("patchwhite.stages.pca") < order.index("patchwhite.model") < order.index("patchwhite.api")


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
