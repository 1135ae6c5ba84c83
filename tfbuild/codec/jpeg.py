"""Reads a JPEG's markers, and sorts libjpeg's complaints into harmless and fatal."""

import re
import struct
from typing import NamedTuple

from tfbuild.errors import BadExample

_SOS, _EOI, _APP1, _COMMENT = 0xDA, 0xD9, 0xE1, 0xFE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_DECODABLE_FRAMES = frozenset((0xC0, 0xC1, 0xC2, 0xC9, 0xCA))
_WITHOUT_LENGTH = frozenset((0x01, *range(0xD0, 0xD9)))
_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_MARKER_AFTER_DATA = re.compile(rb"\xff[\xd0-\xd7\xd9]")
_EXTRANEOUS = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-79])")
_CUT = "is a JPEG that is cut short. Download or export it again"


class Header(NamedTuple):
    width: int
    height: int
    components: int
    orientation: int
    segments: list[tuple[int, int, int]]  # each one's marker, start and end, up to the first scan's header


def read_header(data: bytes) -> Header:
    segments: list[tuple[int, int, int]] = []
    frame, orientation, at, marker = None, 0, 2, 0
    while marker != _SOS:
        match = _MARKER.search(data, at)
        if match is None or (marker := data[(start := match.start()) + 1]) == _EOI:
            raise BadExample(_CUT)
        at = start + 2
        if marker in _WITHOUT_LENGTH:
            continue
        at += max(2, int.from_bytes(data[at : at + 2]))
        if at > len(data):
            raise BadExample(_CUT)
        segments.append((marker, start, at))
        if marker in _FRAMES and at - start >= 10:
            frame = frame or (marker, *struct.unpack_from(">BHHB", data, start + 4))
        elif marker == _APP1 and not orientation and data.startswith(b"Exif\0\0", start + 4):
            orientation = _orientation(data[start + 10 : at])
    if frame is None:
        raise BadExample("is a JPEG with a damaged header. Download or export it again")
    process, precision, height, width, components = frame
    if precision != 8:
        raise BadExample(f"is a {precision}-bit JPEG, which TensorFlow cannot decode. Export it with 8 bits")
    if process not in _DECODABLE_FRAMES or components not in (1, 3, 4) or not min(width, height) > 0:
        raise BadExample("is a rare kind of JPEG that TensorFlow cannot decode. Export it as an ordinary one")
    if data.rfind(_END, at) == -1:
        raise BadExample(_CUT)
    return Header(width, height, components, orientation or 1, segments)


def _orientation(tiff: bytes) -> int:
    """The EXIF orientation; 1 if it is missing, damaged or out of range."""
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, directory)
        for at in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, at)
            if tag == 0x0112:
                value: int = struct.unpack_from(order + ("H" if kind == 3 else "I"), tiff, at + 8)[0]
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1


def check_pixels(data: bytes, header: Header) -> str:
    """Decodes the whole image. Returns a warning, if the file has a harmless fault."""
    complaint = _complaint(data, header)
    if not complaint:
        return ""
    cleaned = without_metadata(data, header)
    remaining = _complaint(cleaned, header)
    if not remaining:
        return "a fault in the JPEG header, but whole pixels"
    if _is_padding(remaining, cleaned) or "could not determine subsampling" in remaining.lower():
        from tfbuild.codec.pixels import load

        load(cleaned)
        return "stray bytes in the JPEG, but whole pixels" if "extraneous" in remaining else ""
    if "Premature end of JPEG" in remaining:
        raise BadExample(_CUT)
    raise BadExample(f"is a JPEG with damaged pixels (libjpeg: {remaining}). Download or export it again")


def without_metadata(data: bytes, header: Header) -> bytes:
    """A copy without APPn segments, comments and stray header bytes."""
    kept = (data[start:end] for marker, start, end in header.segments if marker < 0xE0)
    return b"".join((b"\xff\xd8", *kept, data[header.segments[-1][2] :]))


def _complaint(data: bytes, header: Header) -> str:
    import simplejpeg

    colorspace = "CMYK" if header.components == 4 else "GRAY"
    try:
        # An eighth of the size still reads every coefficient.
        simplejpeg.decode_jpeg(data, colorspace, min_height=1, min_width=1, strict=True)
    except (ValueError, KeyError) as error:
        return str(error)
    return ""


def _is_padding(complaint: str, data: bytes) -> bool:
    """Whether the bytes that libjpeg skipped are an encoder's padding, and not the rest of a damaged scan."""
    match = _EXTRANEOUS.search(complaint)
    if match is None:
        return False
    count, marker = int(match[1]), int(match[2], 16)
    ends = (found.start() for found in _MARKER_AFTER_DATA.finditer(data) if found[0][1] == marker)
    return count <= 8 or any(not data[max(0, end - count) : end].strip(b"\x00\xff") for end in ends)
