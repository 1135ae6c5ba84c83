"""Text as a kind of file, and any other file, which is stored unchecked. Text from a cell is a value, not a file."""

from typing import Any

from tfbuild.kinds.base import Drawing, Kind, Measure
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import ImageSettings
from tfbuild.text import human_size


def check_text(data: bytes) -> None:
    try:
        data.decode()
    except UnicodeError as error:
        text = f"is not text in UTF-8, from byte {getattr(error, 'start', 0):,} on. Save it as UTF-8"
        raise BadExample(text, Reason.INVALID_TEXT) from None


class _Text(Kind):
    name = "text"

    def check(self, data: bytes, settings: ImageSettings, trusted: bool) -> tuple[None, str]:
        check_text(data)
        if 0 in data[:2]:  # UTF-16 without its mark is valid UTF-8 too
            raise BadExample("is not text in UTF-8. Save it as UTF-8", Reason.INVALID_TEXT)
        return None, ""

    def decode(self, values: list[Any]) -> str:
        return str(values[0], "utf-8")

    def check_tensor(self, tf: Any, decoded: Any, parts: dict[str, Any], size: Any) -> None:
        tf.debugging.assert_non_negative(tf.size(tf.strings.unicode_decode(decoded, "UTF-8", errors="strict")))

    def measure(self, values: list[Any]) -> Measure:
        return Measure(len(self.decode(values)), "characters")

    def draw(self, name: str, values: list[Any], drawing: Drawing) -> None:
        drawing.texts.append((name, self.decode(values)))


class _File(Kind):
    name = "file"

    def draw(self, name: str, values: list[Any], drawing: Drawing) -> None:
        drawing.notes.append((name, human_size(len(values[0]))))


TEXT: Kind = _Text()
FILE: Kind = _File()
