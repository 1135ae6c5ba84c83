"""Fuzzes one of tfbuild's own parsers for a bounded time: `python fuzz/run.py TARGET SECONDS`. Needs atheris.

A parser may refuse its input with its own error, and nothing else. A finding is saved as `crash-...` in the working
folder; turn it into a test in `tests/unit/test_fuzz_findings.py`.
"""

import contextlib
import gzip
import io
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import atheris
from PIL import Image

with atheris.instrument_imports(include=["tfbuild"]):
    from tfbuild.containers.base import DamagedRecord
    from tfbuild.containers.framing import detect_compression, frame, read_records
    from tfbuild.errors import TfbuildError
    from tfbuild.formats import headings
    from tfbuild.index import files, format1
    from tfbuild.kinds import conversion, image_check, images
    from tfbuild.labels import pbtxt
    from tfbuild.model.index import Member
    from tfbuild.model.settings import ImageSettings
    from tfbuild.parsing import tables
    from tfbuild.readers.tensorflow_io import import_tensorflow

SCRATCH = Path(tempfile.mkdtemp(prefix="tfbuild-fuzz-"))
EXAMPLE = Path(__file__).resolve().parent.parent / "tests/fixtures/format1/datasets/folders/records"


def fuzz_framing(data: bytes) -> None:
    (path := SCRATCH / "records").write_bytes(data)
    if compression := detect_compression(str(path)):
        damage: list[DamagedRecord] = []
        found = list(read_records(str(path), compression, damage.append))
        if compression == "none":
            framed = [(offset, b"".join(frame([payload]))) for offset, payload in found]
            assert all(data.startswith(record, offset) for offset, record in framed)
            assert damage or b"".join(record for _, record in framed) == data


def fuzz_image(data: bytes) -> None:
    """Whatever passes the check must decode in TensorFlow, at the size that its record would give."""
    settings = ImageSettings(format="keep", orient=True)
    with contextlib.suppress(TfbuildError):
        picture, _ = image_check.examine(data, settings, trusted=True)
        if picture.width * picture.height < 1_000_000:
            image_check.examine(data, settings)
            target = images.target_of(picture, settings)
            stored = conversion.convert(data, picture, target, settings) if target.converted else data
            decoded = import_tensorflow().io.decode_image(stored, channels=3, expand_animations=False)
            assert (decoded.shape[1], decoded.shape[0]) == target.transform.size


def fuzz_table(data: bytes) -> None:
    with contextlib.suppress(TfbuildError):
        list(tables.parse_table(data.decode(errors="replace"), headings.known_headings({})).rows())


def fuzz_pbtxt(data: bytes) -> None:
    with contextlib.suppress(pbtxt.PbtxtError):
        pbtxt.parse_label_map(data.decode(errors="replace"))


def fuzz_index(data: bytes) -> None:
    with contextlib.suppress(TfbuildError):
        decoded = files.parse_index(data, SCRATCH / "index.json")
        assert decoded == files.parse_index((EXAMPLE / "index.json").read_bytes(), EXAMPLE), "an edit went unseen"
    with contextlib.suppress(ValueError, RecursionError):
        format1.decode_list(data, Member)


def drawn(kind: str, mode: str = "RGB", **options: object) -> bytes:
    output = io.BytesIO()
    Image.radial_gradient("L").resize((24, 17)).convert(mode).save(output, kind, **options)
    return output.getvalue()


def seeds(target: str) -> list[bytes]:
    records = b"".join(b"".join(frame([payload])) for payload in (b"one", b"", b"three" * 9))
    turned = Image.Exif()
    turned[0x0112] = 6
    return {
        "framing": [records, gzip.compress(records) * 2],
        "image": [
            *(drawn("JPEG", mode) for mode in ("RGB", "L", "CMYK")),
            drawn("JPEG", progressive=True),
            drawn("JPEG", exif=turned, restart_marker_blocks=1),
            *(drawn("PNG", mode) for mode in ("P", "RGBA")),
        ],
        "table": [b'Export\n\nfilename;class;xmin;ymin;xmax;ymax\n"a b.jpg";cat;1,5;2;3;4\n', b"a.jpg 1\nb c.jpg 2\n"],
        "pbtxt": [b"# map\nitem { id: 1 name: 'a\\'\\303\\251' display_name: \"A\" more { x: [1, 2] } }\n"],
        "index": [(EXAMPLE / name).read_bytes() for name in ("index.json", "index/train-00000.jsonl")],
    }[target]


def main() -> None:
    targets: dict[str, Callable[[bytes], None]] = {
        name.removeprefix("fuzz_"): function for name, function in globals().items() if name.startswith("fuzz_")
    }
    if len(sys.argv) != 3 or sys.argv[1] not in targets:
        raise SystemExit(f"usage: python fuzz/run.py {{{','.join(targets)}}} SECONDS")
    (corpus := SCRATCH / "corpus").mkdir()
    for number, seed in enumerate(seeds(sys.argv[1])):
        (corpus / str(number)).write_bytes(seed)
    limits = [f"-max_total_time={int(sys.argv[2])}", "-timeout=60", "-max_len=8192", "-rss_limit_mb=3000"]
    atheris.Setup([sys.argv[0], *limits, str(corpus)], targets[sys.argv[1]])
    atheris.Fuzz()


if __name__ == "__main__":
    main()
