"""The manual's examples and the notebooks run, on stand-ins for the files that they name."""

import importlib.util
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import imageio.v3 as iio
import nbclient
import nbformat
import numpy as np
import pytest
import scipy.io
import tifffile
from helpers import write_video

from patchwhite.settings import ABOUT, choices

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def files(tmp_path_factory, images, camera, cat):
    folder, rng = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)
    shutil.copytree(images, folder / "images")
    for name in ("vanhateren", "scenes", "masks", "left", "right", "shards", "pets", "pets/cat", "pets/man"):
        (folder / name).mkdir()
    for number, scene in enumerate([camera, camera.T]):
        (16 * np.tile(scene, (2, 3)).astype(int) + 99).astype(">u2").tofile(folder / f"vanhateren/imk0000{number}.iml")
    iio.imwrite(folder / "left/a.png", camera[:, :-2])
    iio.imwrite(folder / "right/a.png", camera[:, 2:])
    for label, (name, picture) in enumerate({"cat": cat, "man": camera}.items()):
        with tarfile.open(folder / f"shards/{label}.tar", "w") as shard:
            (folder / "label").write_text(str(label))
            for top in range(0, 250, 50):
                iio.imwrite(path := folder / f"pets/{name}/{top}.jpg", picture[top : top + 50, 100:300])
                shard.add(path, f"{name}{top}.jpg")
                shard.add(folder / "label", f"{name}{top}.cls")
    for name in ("images", "labels"):
        (folder / "street" / name).mkdir(parents=True)
    for number, picture in enumerate(cat.reshape(5, 60, 451, 3)):
        iio.imwrite(folder / f"street/images/{number:04}.jpg", picture)
        iio.imwrite(folder / f"street/labels/{number:04}_seg.png", picture[..., 0] // 86)
    pans = [(iio.imread(file, mode="L"), *rng.integers(-2, 3, 2)) for file in sorted(images.glob("*.png")) * 4]
    frames = [
        scene[30 + down * at :, 30 + across * at :][:240, :320] for scene, down, across in pans for at in range(12)
    ]
    write_video(folder / "walk.mp4", frames, "libx264", "yuv420p")
    tiles = np.array([cat[top : top + 32, left : left + 32] for top, left in rng.integers(0, 260, (300, 2))])
    for name, array in {"train": tiles[:250], "test": tiles[250:]}.items():
        np.save(folder / f"{name}.npy", array)
    bands = 16 * np.dstack([cat, camera[:300, :451], camera[-300:, -451:]]).astype(np.uint16)
    tifffile.imwrite(folder / "scenes/a.tif", bands, photometric="minisblack", planarconfig="contig")
    iio.imwrite(folder / "masks/a.png", np.tri(300, 451, 100, dtype=np.uint8))
    scipy.io.savemat(folder / "IMAGES_RAW.mat", {"IMAGESr": np.dstack([camera, camera.T]) / 64 - 2})
    np.savetxt(folder / "pcaData.txt", np.tri(2) @ rng.standard_normal((2, 45)))
    np.savetxt(folder / "ratings.csv", rng.random((50, 3)), delimiter=",", header="a,b,c", comments="")
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, files, command, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    names = {}
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if "import torch" in code and not importlib.util.find_spec("torch"):
            pytest.skip("PyTorch is not installed")
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "patchwhite"
            command(*arguments)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_settings_table_is_the_declarations():
    lines = (ROOT / "docs/settings.md").read_text("utf-8").splitlines()
    for name, (stage, default, meaning) in ABOUT.items():
        shown = "unset" if default is None else f"`{str(default).lower()}`"
        words = ", ".join(f"`{word}`" for word in choices(name))
        assert f"| {stage} | `{name}` | {shown} | {words and words + ': '}{meaning} |" in lines


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_and_draw_what_was_saved(path):
    def pictures(notebook):
        return [sum("image/png" in out.get("data", {}) for out in cell.get("outputs", [])) for cell in notebook.cells]

    notebook = nbformat.read(path, as_version=4)
    saved = pictures(notebook)
    nbclient.execute(notebook, cwd=str(path.parent))
    assert pictures(notebook) == saved
    assert any(saved)
