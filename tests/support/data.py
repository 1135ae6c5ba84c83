"""Sounds, arrays and tables of text, and the settings that read them."""

import csv
import io

import numpy as np
import soundfile
import tifffile

import tfbuild
from support.boxes import source


def samples(seed, count=4000, channels=1):
    return np.random.default_rng(seed).integers(-9000, 9000, (count, channels)).astype("int16")


def sound(seed, format="WAV", subtype=None, *, count=4000, channels=1, rate=8000, **options):
    soundfile.write(file := io.BytesIO(), samples(seed, count, channels), rate, subtype, format=format, **options)
    return file.getvalue()


def values(shape, dtype="uint16", seed=0):
    return np.random.default_rng(seed).uniform(0, 120 if dtype[-1] in "18" else 4000, shape).astype(dtype)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **({"photometric": "minisblack"} | options))
    return file.getvalue()


def table(*rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


def features(**types):
    """Each type comes `from` the field of the feature's name, or else from what follows a colon."""
    entries = ((name, *each.partition(":")) for name, each in types.items())
    return "[features]\n" + "".join(
        f'{name} = {{ {"path" if "{stem}" in origin else "from"} = "{origin or name}", type = "{type}" }}\n'
        for name, type, _, origin in entries
    )


def plain(format, path, more="", **types):
    return 'layout = "plain"\n' + source(format, path, more) + features(**types)


def items(repo, split="train", **options):
    return {each["key"]: each for each in tfbuild.open_dataset(repo.dataset, split, **options)}


def loaded(repo, split="train"):
    elements = tfbuild.load(repo.dataset, split, features=["key"]).as_numpy_iterator()
    return {each["key"].decode(): each for each in elements}
