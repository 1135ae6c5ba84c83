"""The text of a file of annotations or labels, or an error that names the file and the setting `encoding`."""

import codecs
import contextlib
from pathlib import Path

from tfbuild.model.problems import BadExample, Reason
from tfbuild.text import decode_text, is_plainly_utf8, printable, shown

_STEP = 1 << 20


class NotText(BadExample):
    """It rejects the example that the file belongs to, and stops the build if the file is a whole source's."""

    def __init__(self, path: Path | str | None, text: str, reason: Reason) -> None:
        super().__init__(f"{printable(Path(path).name) if path else 'its file'} {text}", reason)
        if path:
            self.args = (f"{shown(path)} {text}.",)


def text_of(data: bytes, path: Path | str | None, encoding: str | None, table: str = "[[source]]") -> str:
    """Raises NotText. `table` is where the setting `encoding` belongs. Without `path`, the caller names the file."""
    try:
        text = decode_text(data, encoding)
        if not (encoding and is_plainly_utf8(data, encoding)):
            return text
    except UnicodeError:
        if bytes(4) in data:  # which no encoding mends
            raise NotText(path, "is not text, or is damaged. Save it as UTF-8", Reason.INVALID_TEXT) from None
    if not encoding:
        example = "utf-16-le" if 0 in data else "cp1252"
        advice = f'is not text in UTF-8. Say what it is under {table}, as in encoding = "{example}", or convert it'
    elif is_plainly_utf8(data, encoding):
        advice = f'is UTF-8, but {table} has encoding = "{encoding}". Save all its files as UTF-8, and remove that'
    else:
        advice = f'does not fit encoding = "{encoding}" under {table}. Correct that, or the file'
    raise NotText(path, advice, Reason.NEEDS_SETTING)


def utf8_of(data: bytes, path: Path, encoding: str | None) -> bytes:
    """Returns `text_of` as UTF-8, without a copy if the bytes are that already."""
    return data if not encoding and _is_bare_utf8(data) else text_of(data, path, encoding).encode()


def _is_bare_utf8(data: bytes) -> bool:
    """Whether decoding can be spared. It is checked in steps, since one emoji makes a string four times as large."""
    if 0 in data[:256] or data.startswith(codecs.BOM_UTF8) or data.endswith(b"\x1a"):
        return False
    try:
        steps = (data[at : at + _STEP] for at in range(0, len(data), _STEP))
        return data.isascii() or all(codecs.iterdecode(steps, "utf-8"))
    except UnicodeError:
        return False


def whole_lines(data: bytes, size: int, encoding: str | None) -> str:
    """Decodes the first bytes of a file, of which `size` were asked for, up to a line's end. Raises UnicodeError."""
    if len(data) < size:
        return decode_text(data, encoding)
    for cut in range(4):  # the bytes may end in the middle of a character
        with contextlib.suppress(UnicodeError):
            text = decode_text(data[: size - cut], encoding)
            return text.rpartition("\n")[0] or text
    raise UnicodeError("it is no text in this encoding")
