"""The manual's training examples learn from photos of mixed sizes."""

import importlib.util
import os
import subprocess
import sys

import pytest
from PIL import Image
from support import FOLDERS, HANG, PROJECT, Repo, frameworks, picture
from support.boxes import source
from support.pictures import saved, scene

PAGE = PROJECT / "docs/training.md"
MISSING = [name for name in ("torch", "torchdata", "grain", "jax") if importlib.util.find_spec(name) is None]


@pytest.fixture
def flowers(tmp_path):
    """Each class has a tint, which a linear model can learn."""
    repo = Repo(tmp_path, "flowers")
    for number in range(frameworks.FLOWERS):
        colour, size = ("red", "lime", "blue")[number % 3], (40 + 3 * number, 200 - 2 * number)
        tinted = Image.blend(scene(number, size), Image.new("RGB", size, colour), 0.6)
        repo.write(f"images/{colour}/{number}.jpg", saved(tinted))
    repo.configure(FOLDERS)
    repo.build()
    return repo


def test_keras(flowers, monkeypatch):
    monkeypatch.chdir(flowers.root)
    first, *_, last = frameworks.run_example(PAGE, "import keras\n")["history"].history["loss"]
    assert last < min(first, frameworks.GUESSING)


# `.ci/run` installs these, and must not pass without them.
@pytest.mark.skipif(MISSING and os.environ.get("CI") != "true", reason=f"not installed: {MISSING}")
def test_pytorch_torchdata_grain_and_jax(flowers):
    repo, rows = Repo(flowers.root, "captions"), "filename,caption\n"
    for at, count in enumerate([2, 2, 1, 3, 2]):
        repo.write(f"images/{at}.jpg", picture(at))
        rows += "".join(f"{at}.jpg,Caption {each} of {at}.\n" for each in range(count))
    repo.write("rows.csv", rows)
    table = source("table", "rows.csv", 'images = "images"')
    repo.configure(f'layout = "caption"\n{table}[shards]\nshuffle = false\n')
    repo.build()
    command, environment = [sys.executable, "-P", frameworks.__file__, PAGE], os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, cwd=repo.root, env=environment, capture_output=True, text=True, timeout=3 * HANG)
    assert done.returncode == 0, done.stderr
