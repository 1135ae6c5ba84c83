"""The manual's steps work as they are written."""

import re
from importlib.util import find_spec

import numpy as np
import pytest
from support import FOLDERS, PROJECT
from support.boxes import source
from support.data import items, sound, table

PLAIN = 'layout = "plain"\n'
TINY_MODEL = """
import torch

def load(name, device):
    with open("loads", "a") as log:
        log.write("x")
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(12, 5))
"""


def follow(repo, heading, start):
    section = (PROJECT / "docs/steps.md").read_text().partition(f"# {heading}\n")[2].partition("\n##")[0]
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE))
    repo.write("steps.py", blocks["python"])
    repo.configure(start + blocks["toml"])
    repo.build()
    return items(repo)


def test_the_first_example(repo):
    repo.fill(["cat"], [0])
    (each,) = follow(repo, "Steps", FOLDERS).values()
    np.testing.assert_allclose(each["colour"], 2 * each["image"].mean((0, 1)), rtol=1e-4)


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_embeddings(repo):
    repo.fill(["cat"], range(40))
    repo.write("model.py", TINY_MODEL)
    embeddings = np.stack([each["embedding"] for each in follow(repo, "Embeddings", FOLDERS).values()])
    assert np.unique(embeddings, axis=0).shape == (40, 5) and (repo.dataset / "loads").read_text() == "x"
    repo.write("model.py", TINY_MODEL.replace("5", "6"))
    assert "model.py changed" in repo.fails("verify")


def test_tokens(repo):
    repo.write("t.csv", table(["text", "label"], ["The cat, the end", "a"], ["?", "b"]))
    repo.write("vocabulary.txt", "the\ncat\n")
    found = follow(repo, "Tokens", PLAIN + source("table", "t.csv"))
    assert sorted(each["tokens"].tolist() for each in found.values()) == [[], [1, 2, 1, 0]]


def test_resampled_sound(repo):
    repo.write("sounds/a/slow.wav", sound(1, rate=8000, channels=2))
    repo.write("sounds/a/right.flac", right := sound(2, "FLAC", rate=16000))
    found = follow(repo, "Resampled sound", PLAIN + source("folders", "sounds"))
    assert (found["a/slow.wav"]["audio"].shape, found["a/slow.wav"]["audio/rate"]) == ((8000, 2), 16000)
    assert items(repo, decode=False)["a/right.flac"]["audio"] == right
