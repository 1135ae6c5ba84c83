"""A small dataset for each layout and kind, whose settings end in the table [shards]."""

import io
import json
import pickle

import numpy as np
import soundfile

import tfbuild
from support.images import picture
from support.masks import png, stripes

OTHERS = {"webdataset": ".tar", "parquet": ".parquet", "array_record": ".array_record"}
FORMATS = {"tfrecord": "", **OTHERS}
COUNT = 7

_SCRIPT = "import pickle\n\ndef examples():\n    yield from pickle.load(open('examples.pickle', 'rb'))\n"
_SOURCE = '[[source]]\nformat = "python"\npath = "query.py"\ndepends = ["examples.pickle"]\n'
_TRIANGLE = [[2, 2, 12, 2, 12, 9]]


def _flac(number):
    soundfile.write(file := io.BytesIO(), np.arange(300 + number, dtype="int16"), 8000, format="FLAC")
    return file.getvalue()


def _photo(number, **fields):
    return {"image": picture(number, "PNG" if number == 2 else "JPEG"), **fields}


def _label(number):
    return ["cat", "dög"][number % 2]


def _boxes(number, **more):
    return [
        {"label": _label(at), "xmin": 1, "ymin": 2, "xmax": 13 + at, "ymax": 10, **more} for at in range(number % 3)
    ]


def _features(**types):
    lines = (f'{json.dumps(name)} = {{ from = "{name}_", type = "{type}" }}\n' for name, type in types.items())
    return "[features]\n" + "".join(lines)


def _odd_values(number):
    """They have the names of other things, and bytes that are not text."""
    blob = [b"\xff\x00", b"data:;base64,AAAA", b"", "é\n".encode()][number % 4]
    numbers = [0.1, 1e30, -0.0][: number % 4]
    return _photo(number, label=_label(number), key_=2**62 + number, image_=blob, label_=numbers)


# What goes before the source, what follows it, and the function that makes an example.
CASES = {
    **{
        layout: (f'layout = "{layout}"\n', "", lambda n: _photo(n, label=_label(n)))
        for layout in ("classification", "slim", "simple", "imagenet")
    },
    "annotated": ('layout = "annotated"\n', "", lambda n: _photo(n, boxes=_boxes(n))),
    "detection": ("", "", lambda n: _photo(n, boxes=_boxes(n))),
    "instances": ("", "masks = true\n", lambda n: _photo(n, boxes=_boxes(n, polygons=_TRIANGLE))),
    "segmentation": ("", "", lambda n: _photo(n, mask=png(stripes(0, 1 + n % 2)))),
    "multilabel": ("", "", lambda n: _photo(n, labels=["cat", "dog"][: n % 3])),
    "regression": ("", "", lambda n: _photo(n, target=[n / 3, 1e-9])),
    "caption": ("", "", lambda n: _photo(n, caption=['A "cät".', "Two\nlines."][: 1 + n % 2])),
    "odd values": ("", _features(key="int64", image="bytes", label="float"), _odd_values),
    "large PNGs": ("", "", lambda n: {"image": picture(n, "PNG", (200, 150)), "label": _label(n)}),
    "deep images": (
        "",
        '[images]\nformat = "array"\n',
        lambda n: {"image": png(stripes(n, 4000, dtype="uint16")), "label": _label(n)},
    ),
    "several files": (
        "",
        _features(depth="array", View="image", view="image", raw="file"),
        lambda n: _photo(
            n,
            label=_label(n),
            depth_=np.full((3, 2), n / 7, "float32"),
            View_=picture(-n, "PNG"),
            view_=picture(n + 9, "PNG"),
            raw_=bytes([n, 255]),
        ),
    ),
    "sound": ('layout = "plain"\n', _features(audio="audio"), lambda n: {"audio_": _flac(n), "label": _label(n)}),
    "tagged text": (
        'layout = "plain-multilabel"\n',
        _features(text="text"),
        lambda n: {"text_": f"line {n}", "labels": ["cat", "dog"][: n % 3]},
    ),
    "text": ('layout = "plain"\n', _features(text="text"), lambda n: {"text_": f'"Línea"\r\n{n}'}),
}


def write_case(repo, case, format, count=COUNT, shards="records = 4"):
    before, after, example = CASES[case]
    repo.write("query.py", _SCRIPT)
    examples = [{"key": f"a.b/{number}.rf é.x", **example(number)} for number in range(count)]
    repo.write("examples.pickle", pickle.dumps(examples))
    repo.configure(f'{before}{_SOURCE}{after}[shards]\n{shards}\nformat = "{format}"\n')


def set_format(repo, format):
    settings = (repo.dataset / "dataset.toml").read_text()
    repo.configure(f'{settings[: settings.rindex("format =")]}format = "{format}"\n')


def contents(where, *arguments, **options):
    """Every example in order, in a form that compares exactly."""

    def plain(value):
        return value if isinstance(value, str | bytes) else (value.dtype.str, value.shape, repr(value.tolist()))

    examples = tfbuild.open_dataset(where, *arguments, **options)
    return [{name: plain(value) for name, value in each.items()} for each in examples]
