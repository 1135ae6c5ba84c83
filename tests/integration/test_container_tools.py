"""Each container is at home in its own tools. They take long to import, so one process runs them all."""

import io
import os
import pickle
import subprocess
import sys

import numpy as np
from PIL import Image
from support import FOLDERS, HANG, PROJECT, Repo
from support.containers import CASES, OTHERS, write_case
from support.servers import OFFLINE

import tfbuild


def examples_of(repo):
    """The tools decode a JPEG through Pillow, whose pixels differ slightly from those of `open_dataset`."""
    stored = tfbuild.open_dataset(repo.dataset, decode=False)
    for example, raw in zip(tfbuild.open_dataset(repo.dataset), stored, strict=True):
        if raw.get("image", b"").startswith(b"\xff\xd8"):
            example["image"] = np.asarray(Image.open(io.BytesIO(raw["image"])))
        yield {name: np.asarray(value) if isinstance(value, np.ndarray) else value for name, value in example.items()}


def test_every_layout_and_kind(tmp_path):
    for format in OTHERS:
        for case in CASES:
            write_case(repo := Repo(tmp_path / format, case), case, format)
            repo.build(case)
            repo.write("expected.pickle", pickle.dumps(list(examples_of(repo))))
    for format in OTHERS:
        flowers = Repo(tmp_path / format, "flowers")
        flowers.fill(["rose", "iris"], range(4))
        flowers.configure(
            f'{FOLDERS}[splits]\ntrain = 0.5\n"held-out" = 0.5\n[shards]\ncount = 5\nformat = "{format}"\n'
        )
        flowers.build("flowers")
    command = [
        sys.executable,
        "-P",
        PROJECT / "tests/support/container_tools.py",
        tmp_path,
        PROJECT / "docs/containers.md",
    ]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", **OFFLINE}
    environment = os.environ | offline | {"HF_HOME": str(tmp_path / "hf"), "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3 * HANG)
    assert done.returncode == 0, done.stdout[-100:] + done.stderr[-5000:]
    assert len(done.stdout.splitlines()) == len(OTHERS) * len(CASES)
