"""Reads one entry of a Create ML file."""

import msgspec
from msgspec import Raw, Struct, field

from tfbuild.model.problems import BadExample
from tfbuild.sources.drawings import shapes
from tfbuild.sources.drawings.shapes import Drawing


class _Coordinates(Struct, gc=False):
    x: float  # of the centre
    y: float
    width: float
    height: float


class _Object(Struct, gc=False):
    coordinates: _Coordinates
    label: str | int | None = None


_decode_annotations = msgspec.json.Decoder(list[_Object | str] | _Object | None, strict=False).decode


class Entry(Struct, gc=False):
    """Apple's app and the tools that write for it spell the keys in several ways."""

    image: str | None = None
    imagefilename: str | None = None
    image_filename: str | None = field(default=None, name="imageFilename")
    annotations: Raw = Raw()
    annotation: Raw = Raw()

    @property
    def name(self) -> str | None:
        return self.image or self.imagefilename or self.image_filename

    def drawing(self) -> Drawing:
        """Raises BadExample."""
        if not (raw := self.annotations or self.annotation):
            raise BadExample("has no annotations. Give it a list of them, which may be empty")
        try:
            written = _decode_annotations(raw)
        except msgspec.ValidationError as error:
            raise BadExample(f"has an annotation that cannot be read ({error}). Correct it") from None
        drawing = Drawing()
        for each in [written] if isinstance(written, _Object) else written or ():
            if isinstance(each, str):
                drawing.tags.append(shapes.class_name(each, "tag"))
            else:
                x, y, width, height = msgspec.structs.astuple(each.coordinates)
                edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                drawing.shapes.append(shapes.rectangle(shapes.class_name(each.label, "box"), edges))
        return drawing


_decode_entry = msgspec.json.Decoder(Entry).decode


def parse_entry(raw: Raw) -> tuple[str, Entry]:
    """Returns the name of the image too. Raises BadExample."""
    try:
        entry = _decode_entry(raw)
    except msgspec.ValidationError as error:
        raise BadExample(f"is not an entry of Create ML ({error}). Correct or remove it") from None
    if not entry.name:
        raise BadExample('has no "image". Add the name of its image')
    return entry.name, entry
