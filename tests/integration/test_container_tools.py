"""Each container is at home in its own tools. They take long to import, so one process runs them all."""

import os
import pickle
import subprocess
import sys

import numpy as np
from support import HANG, PROJECT, Repo
from support.containers import CASES, OTHERS, write_case
from support.servers import OFFLINE

import tfbuild


def test_every_layout_and_kind(tmp_path):
    for format in OTHERS:
        for case in CASES:
            write_case(repo := Repo(tmp_path / format, case), case, format)
            repo.build(case)
            examples = [
                {name: np.asarray(value) if isinstance(value, np.ndarray) else value for name, value in each.items()}
                for each in tfbuild.open_dataset(repo.dataset)
            ]
            repo.write("expected.pickle", pickle.dumps(examples))
    command = [sys.executable, "-P", PROJECT / "tests/support/container_tools.py", tmp_path]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", **OFFLINE}
    environment = os.environ | offline | {"HF_HOME": str(tmp_path / "hf"), "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3 * HANG)
    assert done.returncode == 0, done.stdout[-100:] + done.stderr[-5000:]
    assert len(done.stdout.splitlines()) == len(OTHERS) * len(CASES)
