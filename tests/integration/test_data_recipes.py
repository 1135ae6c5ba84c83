"""The manual's recipes for video, DICOM and NIfTI work as they are printed, and other programs read such records."""

import re

import nibabel
import numpy as np
import pydicom
import pytest
from support import PROJECT, tensorflow
from support.data import items, npy, plain, sound, table, values

MANUAL = (PROJECT / "docs/data.md").read_text()
SCAN = values((4, 6), "int16")


def block(words):
    [found] = [each for each in re.findall(r"(?s)```\w+\n(.*?)```", MANUAL) if words in each]
    return found


def test_video(repo):
    repo.write("videos/walk/1.mp4", b"\0\0\0\x18ftypmp42")
    repo.write("videos/walk/notes.txt", "")
    repo.configure(block("*.mp4"))
    repo.build()
    assert [each["video"] for each in items(repo).values()] == [b"\0\0\0\x18ftypmp42"]


def save_dicom(folder):
    file = pydicom.Dataset()
    file.SOPClassUID, file.PatientID, file.RescaleSlope, file.RescaleIntercept = pydicom.uid.CTImageStorage, "7", 1, -9
    file.set_pixel_data(SCAN + 9, "MONOCHROME2", 16)
    file.save_as(folder / "a.dcm", enforce_file_format=True)


def save_nifti(folder):
    nibabel.save(nibabel.Nifti1Image(SCAN, np.eye(4)), folder / "a.nii.gz")


@pytest.mark.parametrize(("library", "save"), [("pydicom", save_dicom), ("nibabel", save_nifti)])
def test_scans(repo, library, save):
    (folder := repo.dataset / "scans/healthy").mkdir(parents=True)
    save(folder)
    repo.write("scans.py", block(f"import {library}"))
    repo.configure(block("scans.py"))
    repo.build()
    [read] = items(repo).values()
    assert np.array_equal(read["scan"], SCAN) and repo.labels() == {"healthy": 0}


@pytest.fixture
def mixed(repo):
    repo.write("a.wav", sound(1))
    repo.write("a.npy", npy(values((4, 6))))
    repo.write("t.csv", table(["audio", "depth", "text", "label"], ["a.wav", "a.npy", "café", "cat"]))
    repo.configure(plain("table", "t.csv", audio="audio", depth="array", text="text"))
    repo.build()
    return repo


def test_tensorflow_reads_an_array_without_tfbuild(mixed):
    tf = tensorflow()
    names = {"tf": tf, "payload": next(iter(tf.data.TFRecordDataset(list(map(str, mixed.shards())))))}
    exec(block("decode_raw"), names)
    assert np.array_equal(names["depth"], values((4, 6)))


def test_tfds_reads_every_feature(mixed):
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(mixed.out)
    [read] = builder.as_dataset(split="train").as_numpy_iterator()
    assert (read["audio"], read["audio/rate"], read["text"].decode()) == (sound(1), 8000, "café")
    assert list(read["depth/shape"]) == [4, 6] and builder.info.features["label"].names == ["cat"]
