"""Hostile sizes are refused clearly, before the memory is spent."""

import os
import pickle
import resource
import struct
import zlib

import google_crc32c
import pytest
from support import FOLDERS, picture
from support.boxes import source

MEMORY = 450 * 2**20
LAUGHS = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))


def png_of(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return picture(0, "PNG")[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture(0, "PNG")[33:]


def record_header(length):
    crc = google_crc32c.value(size := struct.pack("<Q", length))
    return size + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


# The settings, a file, its content, its size with zeros after that, and what the message says.
CASES = {
    "image bytes": (FOLDERS, "images/c/a.jpg", picture(0), 2**29, "512 MiB"),
    "image pixels": (FOLDERS, "images/c/a.png", png_of(25_000, 25_000), 0, "500 megapixels"),
    "absurd pixels": (FOLDERS, "images/c/a.png", png_of(2**31 - 1, 2**31 - 1), 0, "500 megapixels"),
    "record": (source("records", "a"), "a", record_header(2**31), 2**31 + 16, "2 GiB"),
    "false record length": (source("records", "a"), "a", record_header(2**31 - 1), 1000, "cut short"),
    "JSON depth": (source("manifest", "a"), "a", b"[" * 10**5 + b"]" * 10**5, 0, "64"),
    "COCO depth": (source("coco", "a"), "a", b'{"info":' + b"[" * 10**5 + b"]" * 10**5 + b"}", 0, "64"),
    "XML depth": (source("voc", "x"), "x/a.xml", b"<annotation>" + b"<a>" * 10**5, 0, "64"),
    "YAML depth": (source("yolo", "a.yaml"), "a.yaml", b"names: " + b"[" * 10**5, 0, "64"),
    "XML entities": (
        source("voc", "x"),
        "x/a.xml",
        f'<!DOCTYPE a [<!ENTITY e0 "x">{LAUGHS}]><annotation>&e9;</annotation>'.encode(),
        0,
        "entit",
    ),
    "YAML tags": (source("yolo", "a.yaml"), "a.yaml", b"names: !!python/object/apply:os.getpid []", 0, "tag"),
    "pickle length": (source("pickle", "a"), "a", pickle.PROTO + b"\4\x8e" + struct.pack("<Q", 2**40), 0, "pickle"),
}


@pytest.mark.parametrize("case", CASES)
def test_refused_within_a_memory_cap(repo, case):
    settings, name, content, size, message = CASES[case]
    repo.configure(settings)
    os.truncate(repo.write(name, content), max(size, len(content)))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    ran = repo.process("tfbuild", "build", "--threads", 2, preexec_fn=cap, env=environment, timeout=60)
    assert ran.status == 1, ran.text
    assert os.path.basename(name) in ran.err
    assert message in ran.err
    assert not repo.shards()


def test_a_split_from_a_table_leads_nowhere(repo):
    repo.write("a.jpg", picture(0))
    repo.write("a.csv", "image,label,split\na.jpg,cat,../../up\n")
    repo.configure(source("table", "a.csv"))
    assert "cannot be a file name" in repo.fails("build")
    assert not list(repo.root.rglob("up*"))


@pytest.mark.parametrize(("kind", "name"), [("voc", "big/a.xml"), ("table", "big/a.csv"), ("coco", "big/a.json")])
def test_an_annotation_file_too_large_for_memory_is_named(repo, kind, name):
    with open(repo.write(name, "a,b\n"), "ab") as file:
        file.truncate(3 * 2**30)
    repo.configure(source(kind, name))
    ran = repo.process("tfbuild", "build", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31,) * 2))
    assert ran.status == 1 and name in ran.text
