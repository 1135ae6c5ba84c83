"""Reading text as people save it, and writing it for people to read."""

import codecs
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import webencodings

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decodes by the byte order mark, or else as `encoding`, which is UTF-8 by default. Raises UnicodeError.

    The text has no such mark, not even where files were joined, and does not end in DOS's Ctrl-Z.
    """
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):  # the web has no UTF-32
        text = data.decode("utf-32")
    elif not encoding and data.isascii():  # most small files, which this spares the look-ups
        text = data.decode()
    else:
        text, _ = webencodings.decode(data, find_encoding(encoding or "utf-8"), "strict")
    if "\0" in text:  # as in UTF-16 without a mark, which would pass for UTF-8
        raise UnicodeError("no text has a NUL")
    return text.replace("\ufeff", "").rstrip("\x1a")


@lru_cache
def find_encoding(name: str) -> webencodings.Encoding:
    """Takes Python's names for encodings, and the web's. Raises LookupError."""
    try:
        "".encode(name)  # unlike a lookup, this refuses codecs such as hex
        return webencodings.Encoding(name, codecs.lookup(name))
    except (LookupError, ValueError):
        if found := webencodings.lookup(name):
            return found
        raise LookupError(name) from None


def is_plainly_utf8(data: bytes, encoding: str) -> bool:
    """Whether `encoding` would garble what is UTF-8, by making several characters of one.

    It is not enough to be valid UTF-8, as a short word in another encoding may be: GBK's 猫 is UTF-8's è.
    """
    try:
        return len(data.decode()) < len(webencodings.decode(data, find_encoding(encoding), "replace")[0])
    except UnicodeError:
        return False


def nfc(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def escaped(name: str) -> str:
    """Escapes the bytes of a file's name that are not UTF-8, so that it can be stored."""
    return name.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escapes what would move a terminal's cursor or break a line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shown(path: str | os.PathLike[str]) -> str:
    """A path for a message: relative where it lies below the working folder, and a URL where it is in a bucket."""
    full = os.path.abspath(path)
    if in_bucket := re.search(r"/(s3|gs):/?", full):
        return printable(f"{in_bucket[1]}://{full[in_bucket.end() :]}")
    return printable(full.removeprefix(os.path.join(os.getcwd(), "")))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}{'es' if noun[-1] in 'sx' else 's'}"


def some(names: Sequence[str], most: int = 3, *, total: int = 0) -> str:
    """The first few names, and how many more there are. `total` is for names that are only the first of more."""
    listed, total = ", ".join(map(printable, names[:most])), total or len(names)
    return listed if total <= most else f"{listed} and {total - most:,} more"


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def nearest_spelling(word: str, choices: Iterable[str]) -> str | None:
    """Returns the choice that `word` is most likely a misspelling of, or None if none is close."""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return by_folded[nearest[0]] if nearest else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that gives the nearest spelling among the choices, or else some of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if (nearest := nearest_spelling(word, by_folded.values())) is not None:
        return f'Did you mean "{printable(nearest)}"?'
    return f"Choose from: {some(list(by_folded.values()), 12)}." if by_folded else ""
