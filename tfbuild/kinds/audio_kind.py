"""Sound as a kind of file. A record holds the file as it is, and its rate. `audio.py` does the decoding."""

from typing import Any

from msgspec import msgpack

from tfbuild.kinds.base import Drawing, Kind, Measure, Parts, Writing
from tfbuild.kinds.geometry import Size
from tfbuild.model.index import FeatureSpec
from tfbuild.model.names import AUDIO_EXTENSIONS
from tfbuild.model.settings import ImageSettings
from tfbuild.text import counted


class _Audio(Kind):
    """The facts are the rate and the number of channels."""

    name, parts, extensions = "audio", ("@content", "@rate"), AUDIO_EXTENSIONS

    def as_file(self, value: Any, rate: Any) -> bytes:
        from tfbuild.kinds.audio import as_wav

        return as_wav(value, rate)

    def check(self, data: bytes, settings: ImageSettings, trusted: bool) -> tuple[tuple[int, int], str]:
        from tfbuild.kinds.audio import examine

        return examine(data, trusted), ""

    def spec(self, facts: bytes, image: Size | None) -> FeatureSpec:
        return FeatureSpec("bytes", dtypes=("float32",), shape=(-1, msgpack.decode(facts)[1]))

    def summary(self, facts: bytes, writing: Writing) -> Parts:
        return {"@rate": msgpack.decode(facts)[0]}

    def decode(self, values: list[Any]) -> Any:
        from tfbuild.kinds.audio import decode

        return decode(bytes(values[0]))

    def decode_tensor(self, tf: Any, values: list[Any], spec: FeatureSpec) -> Any:
        """TensorFlow itself decodes only WAV of 16 bits."""
        from tfbuild.kinds.audio import decode

        samples = tf.numpy_function(decode, [values[0]], tf.float32, stateful=False)
        return tf.ensure_shape(samples, spec.static_shape or (None, None))

    def measure(self, values: list[Any]) -> Measure:
        from tfbuild.kinds.audio import opened

        with opened(values[0]) as sound:
            form = f"{sound.samplerate:,} Hz, {counted(sound.channels, 'channel')}"
            return Measure(sound.frames / sound.samplerate, "seconds", form)

    def draw(self, name: str, values: list[Any], drawing: Drawing) -> None:
        seconds, _, form = self.measure(values)
        drawing.sounds.append(values[0])
        drawing.notes.append((name, f"{seconds:,.2f} s, {form}"))


AUDIO: Kind = _Audio()
