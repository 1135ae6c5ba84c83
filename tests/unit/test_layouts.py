"""Each layout's keys, values and bytes, and `[features]`."""

import base64
import json

import pytest
from support import FOLDERS

# 16 x 8 grey pixels. Fixed, since encoders differ between versions.
JPEG = base64.b64decode(
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAP//////////////////////////////////////////////////////////////////////////"
    "////////////wAALCAAIABABAREA/8QAFQABAQAAAAAAAAAAAAAAAAAAAAH/xAAUEAEAAAAAAAAAAAAAAAAAAAAA/9oACAEBAAA/AIP/2Q=="
)
MANIFEST = '[[source]]\nformat = "manifest"\npath = "m.json"\n'
BBOX = {"xmin": 0.125, "xmax": 0.75, "ymin": 0.25, "ymax": 0.5, "conf": 0.5, "score": 2, "label": 9, "text": "car"}
ENTRY = {
    "filename": "./images/cat/a.jpg",
    "id": "cat/a.jpg",
    "class": {"label": 3, "text": "cat", "conf": 0.5, "extra": {"b": 1, "a": [2]}},
    "drive": {"steer": -0.25},
    "object": {"count": 1, "area": 0.25, "id": 7, "bbox": BBOX, "parts": {"x": 0.5, "y": 1, "v": 2, "score": 0.75}},
}
IMAGE = {"encoded": JPEG, "height": 8, "width": 16}
RGB = {**IMAGE, "format": b"JPEG", "colorspace": b"RGB", "channels": 3}
CLASS = {"class/label": 3, "class/text": b"cat"}
RECORDS = {
    "classification": {**IMAGE, **CLASS, "format": b"jpeg", "filename": b"cat/a.jpg"},
    "slim": {**IMAGE, "format": b"jpg", "class/label": 3},
    "simple": {"encoded": JPEG, "label": 3, "filename": b"./images/cat/a.jpg"},
    "imagenet": {**RGB, **CLASS, "class/synset": b"cat", "filename": b"a.jpg"},
    "annotated": {
        **RGB,
        **CLASS,
        "class/label": 3.0,
        "class/conf": 0.5,
        "filename": b"./images/cat/a.jpg",
        "id": b"cat/a.jpg",
        "extra": b'{"a":[2],"b":1}',
        "drive/steer": -0.25,
        "object/count": 1,
        "object/area": 0.25,
        "object/id": b"7",
        **{f"object/bbox/{key}": value for key, value in (BBOX | {"score": 2.0, "text": b"car"}).items()},
        "object/parts/x": 0.5,
        "object/parts/y": 1.0,
        "object/parts/v": 2,
        "object/parts/score": 0.75,
    },
}
# If one of these must change, so must the layout's revision: everyone's shards go stale.
GOLDEN = {
    "classification": (1, "8ad89680074910d0fba6205aec454176ae4486b46dac09ef0689141b6f2fa896"),
    "slim": (1, "530fe5bef96e0bcb74d5a61392284b3924f73ed99430cf2c90637a3d64736692"),
    "simple": (1, "90a15ef708c737f3cc6663c572e39e15320261a56b7f8e4926c6292485bee4e1"),
    "imagenet": (1, "38d279daf6d5fc0a03193e982b65334e6f37b8dcfee7f013dbf418bf06e283c0"),
    "annotated": (1, "cc9c279f3f3c8e07ca7ba047983b67af44ed609e57fb268cb0093a48d7fa7552"),
}


def configure(repo, settings, *entries):
    repo.write("images/cat/a.jpg", JPEG)
    repo.write("m.json", json.dumps(entries))
    repo.configure(settings)


def typed(record):
    return {key: [(type(value), value) for value in values] for key, values in record.items()}


@pytest.mark.parametrize("layout", GOLDEN)
def test_keys_values_and_bytes(repo, layout):
    configure(repo, f'layout = "{layout}"\n{MANIFEST}', ENTRY)
    repo.build()
    [record] = repo.records()
    assert typed(record) == typed({key: [value] for key, value in RECORDS[layout].items()})
    assert (repo.index()["style"]["revision"], *repo.digests().values()) == GOLDEN[layout]


@pytest.mark.parametrize(
    ("layout", "field", "golden"),
    [
        ("multilabel", "labels=['sky', 'kite']", "d3b79e48019a2dc133a2ec5036574cd3625a863ed51fb778ac76db978ee75dff"),
        ("regression", "target=[1.5, -2]", "a2c62377dcbb653051fc70cd66608bc1480fd34867e5d9b4e8e3befd8450142f"),
        ("caption", "caption=['A kite.', 'Café']", "65359a8bfee10bf1b3eebf161688f4f54687ca1b721bd4e814ad7e4bb8018055"),
    ],
)
def test_the_bytes_of_layouts_with_other_answers(repo, layout, field, golden):
    repo.write("query.py", f"def examples():\n    yield dict(key='a', image='images/cat/a.jpg', {field})\n")
    configure(repo, f'layout = "{layout}"\n[[source]]\nformat = "python"\npath = "query.py"\n')
    repo.build()
    assert (repo.index()["style"]["revision"], *repo.digests().values()) == (1, golden)


def test_the_defaults_of_annotated(repo):
    configure(repo, MANIFEST, {"filename": "images/cat/a.jpg", "id": 1})
    repo.build()
    [record] = repo.records()
    defaults = {"class/label": 0, "class/conf": 1, "drive/steer": 0, "object/count": 0, "class/text": b"", "extra": b""}
    assert len(record) == 28 and all(record[key] == [value] for key, value in defaults.items())
    assert sum(values == [] for values in record.values()) == 14


@pytest.mark.parametrize(("layout", "key", "id"), [("slim", "class/label", 0), ("imagenet", "class/label", 1)])
def test_first_ids(repo, layout, key, id):
    configure(repo, f'layout = "{layout}"\n{FOLDERS}')
    repo.build()
    assert repo.records()[0][key] == [id]


def test_own_features(repo):
    features = """[features]
        "image/class/label" = { type = "int64" }
        "image/weight" = { from = "meta.weight", type = "float" }
        "image/f" = { from = "f.stop", type = "bytes" }
        "image/tags" = { from = "tags", type = "bytes" }
        "image/year" = { from = "year", type = "int64", default = 1999 }
    """
    configure(repo, MANIFEST + features, ENTRY | {"meta": {"weight": "0.5"}, "f.stop": 8, "tags": ["a", "b"]})
    repo.build()
    wanted = {"class/label": [3], "weight": [0.5], "f": [b"8"], "tags": [b"a", b"b"], "year": [1999]}
    assert typed(wanted).items() <= typed(repo.records()[0]).items()
    repo.write("m.json", json.dumps([ENTRY]))
    assert 'has no "f.stop"' in repo.fails("build")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('"image/clas/label" = { type = "int64" }', 'Did you mean "image/class/label"?'),
        ('"image/weight" = { from = "weight" }', "needs a type"),
        ('"image/encoded" = { type = "bytes" }', "the image itself"),
        ('"image/id" = { type = "int64" }', "holds text"),
        ('"image/w" = { from = "w", type = "int64", default = "heavy" }', "not a whole number"),
        ('"image/class/conf" = { type = "int64", default = 0.5 }', "not a whole number"),
    ],
)
def test_a_wrong_feature_is_a_wrong_setting(repo, line, words):
    configure(repo, f"{MANIFEST}[features]\n{line}\n", ENTRY)
    said = repo.fails("build", status=2)
    assert words in said and "dataset.toml" in said
