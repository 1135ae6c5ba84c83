"""Everything that needs soundfile.

libsndfile takes most files that are cut short for shorter sounds, so each format's own framing is read here.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy
import soundfile

from tfbuild.kinds.arrays import as_array, is_npy
from tfbuild.kinds.images import what_it_is
from tfbuild.model.problems import BadExample, Reason

MAX_SAMPLES = 2**29  # over all channels, which makes 2 GiB of float32

_MAGIC = re.compile(
    rb"(?P<WAV>(?:RIF[FX]|RF64)....WAVE)|(?P<FLAC>fLaC)|(?P<Ogg>OggS)|(?P<MP3>\0*\xff[\xe2\xe3\xf2\xf3\xfa\xfb])",
    re.DOTALL,
)
_OTHER_SOUND = re.compile(
    rb"....ftyp|FORM|\.snd|caff|NIST|riff|#!AMR|\xff[\xe0-\xff]|\x30\x26\xb2|\x1aE\xdf", re.DOTALL
)
_UNKNOWN_SIZE = 0x7FFF0000  # a program that writes WAV to a pipe gives a size from here up
_UNKNOWN_FRAMES = 2**63 - 1
_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_BLOCK = 1 << 20  # samples
# Of MPEG-1 and of the later versions, in kilobits a second.
_BITRATES = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_PADDING_FRAMES = 5  # of an MP3: its header, and the silence that an encoder puts at both ends
_PREVIEW_RATE, _PREVIEW_BYTES_PER_SECOND = 16_000, 4_000


@contextmanager
def opened(data: bytes) -> Iterator[Any]:
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise _damaged(f"cannot be decoded ({error.error_string.rstrip('.')})") from None


def _damaged(cause: str) -> BadExample:
    return BadExample(f"{cause}. Download or export it again", Reason.DAMAGED_FILE)


def decode(data: bytes) -> Any:
    with opened(data) as sound:
        sound.seek(0)  # as `soundfile.read` does, which changes how an MP3 is rounded
        return sound.read(dtype="float32", always_2d=True)


def examine(data: bytes, trusted: bool) -> tuple[int, int]:
    """Returns the rate and the number of channels. Raises BadExample."""
    start = _after_tags(data)
    if not (match := _MAGIC.match(data, start)):
        found = "sound in another format" if _OTHER_SOUND.match(data, start) else what_it_is(data) if data else "empty"
        raise BadExample(f"is {found}, not WAV, FLAC, Ogg or MP3. Convert it, or remove it", Reason.UNSUPPORTED_FILE)
    if match.lastgroup == "WAV":
        _check_wav(data[start:])
    elif match.lastgroup == "Ogg":
        _check_ogg(data[start:])
    least = _least_of_mp3(data, match.end() - 2) if match.lastgroup == "MP3" else None
    with opened(data) as sound:
        if sound.frames == _UNKNOWN_FRAMES:
            raise _damaged("has no length in its header")
        if sound.frames * sound.channels > MAX_SAMPLES:
            text = f"has {sound.frames * sound.channels:,} samples, over the limit of {MAX_SAMPLES:,}. Cut it up"
            raise BadExample(text, Reason.TOO_LARGE)
        if not trusted:
            _check_samples(sound, sound.frames if least is None else least)
        return sound.samplerate, sound.channels


def _check_samples(sound: Any, promised: int) -> None:
    count = 0
    while len(block := sound.read(_BLOCK // sound.channels, "float32")):
        count += len(block)
        if not numpy.isfinite(block).all():
            raise _damaged("has samples that are not finite numbers")
    if count < promised:
        raise _damaged(f"is cut short or damaged: {count:,} of its {promised:,} samples can be decoded")
    if not count:
        raise _damaged("holds no sound")


def _after_tags(data: bytes) -> int:
    """Skips the ID3 tags, whose sizes have seven bits in each byte."""
    at = 0
    while data.startswith(b"ID3", at) and len(head := data[at : at + 10]) == 10:
        at += (20 if head[5] & 0x10 else 10) + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:])))
    return at


def _check_wav(data: bytes) -> None:
    at, order, long_size = 12, ">" if data.startswith(b"RIFX") else "<", None
    while at + 8 <= len(data):
        name, size = struct.unpack_from(f"{order}4sI", data, at)
        at += 8
        if name == b"ds64":
            long_size = int.from_bytes(data[at + 8 : at + 16], "little")
        elif name == b"data":
            promised = long_size or (size if size < _UNKNOWN_SIZE else 0)
            if promised > len(data) - at:
                raise _damaged(f"is cut short: it has {len(data) - at:,} of its {promised:,} bytes of sound")
            return
        at += size + size % 2


def _check_ogg(data: bytes) -> None:
    at, starts, has_end = 0, 0, False
    while data.startswith(b"OggS", at) and at + 27 <= len(data):
        starts, has_end = starts + bool(data[at + 5] & 2), bool(data[at + 5] & 4)
        body = at + 27 + data[at + 26]
        page = data[at : (at := body + sum(data[at + 27 : body]))]
        # Ogg's checksum is zlib's with the bits of each byte reversed.
        checksum = ~zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_REVERSED), 0xFFFFFFFF) & 0xFFFFFFFF
        if at <= len(data) and checksum.to_bytes(4).translate(_REVERSED) != page[22:26]:
            raise _damaged("is damaged: a checksum is wrong")
    if at > len(data) or not has_end:
        raise _damaged("is cut short or damaged: its last page is missing")
    if starts > 1:
        raise BadExample("has several streams, and only one would be read. Join them", Reason.UNSUPPORTED_FILE)


def _least_of_mp3(data: bytes, start: int) -> int | None:
    """Returns how many samples must decode, or None if the first frame says so. Otherwise libsndfile only guesses."""
    at, frames, per_frame = start, 0, 0
    while len(head := data[at : at + 3]) == 3 and head[0] == 0xFF and head[1] & 0xE6 == 0xE2:
        version = head[1] >> 3 & 3
        bitrate = _BITRATES[version == 3][head[2] >> 4] * 1000
        rate = (44_100, 48_000, 32_000, 0)[head[2] >> 2 & 3] >> (2, 0, 1, 0)[version]
        if not (bitrate and rate):
            break
        frames, per_frame = frames + 1, 1152 if version == 3 else 576
        at += per_frame // 8 * bitrate // rate + (head[2] >> 1 & 1)
    counter = re.search(rb"(?s)(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f](....)", data[start : start + 52])
    lacks_frames = counter and at == len(data) and frames < int.from_bytes(counter[1])
    if at > len(data) or (head[:1] == b"\xff" and len(head) < 3) or lacks_frames:
        raise _damaged("is cut short: its last frames are missing")
    return None if counter else max(0, frames - _PADDING_FRAMES) * per_frame


def as_wav(value: Any, rate: Any) -> bytes:
    """Takes a file, or samples as a list or as `.npy`. libsndfile would put the time of day into a WAV of floats."""
    if isinstance(value, bytes) and not is_npy(value):
        return value
    samples = as_array(value)
    if not isinstance(rate, int | float) or not 0 < rate <= 10**6 or rate % 1:
        raise BadExample('is an array without a rate. Give the samples a second in a field "NAME/rate"')
    if samples.ndim not in (1, 2) or not 0 < (channels := samples[:1].size) <= min(256, len(samples)):
        raise BadExample(f"has the shape {samples.shape}. Give it [samples] or [samples, channels]")
    if samples.dtype.kind != "f" and samples.dtype.name != "int16":
        raise BadExample(f"has {samples.dtype.name} samples, whose scale is unknown. Give int16, or floats in -1..1")
    code, size = (3, 4) if samples.dtype.kind == "f" else (1, 2)
    data, step = samples.astype(f"<{samples.dtype.kind}{size}").tobytes(), size * channels
    form = struct.pack("<IHHIIHH", 16, code, channels, int(rate), int(rate) * step, step, 8 * size)
    return b"RIFF%sWAVEfmt %sdata%s%s" % (struct.pack("<I", 36 + len(data)), form, struct.pack("<I", len(data)), data)


# For the report


def playable(data: bytes, most_bytes: int) -> tuple[str, bytes, float | None]:
    """Returns a media type and a file that browsers play. If that has only the start, its seconds come last."""
    with opened(data) as sound:
        is_usual = sound.format != "RF64" and sound.subtype in ("PCM_16", "VORBIS", "OPUS", "MPEG_LAYER_III")
        if is_usual and len(data) <= most_bytes:
            return (
                {"FLAC": "audio/flac", "OGG": "audio/ogg", "MP3": "audio/mpeg"}.get(sound.format, "audio/wav"),
                data,
                None,
            )
        seconds = min(60, max(0.5, most_bytes / _PREVIEW_BYTES_PER_SECOND - 0.2))
        mono = sound.read(int(seconds * sound.samplerate), "float32", always_2d=True).mean(axis=1)
        count, is_whole = max(2, len(mono) * _PREVIEW_RATE // sound.samplerate), len(mono) >= sound.frames
    samples = numpy.fft.irfft(numpy.fft.rfft(mono), count) * count / len(mono)
    options = {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.84}
    soundfile.write(output := io.BytesIO(), samples.clip(-1, 1), _PREVIEW_RATE, **options)
    return "audio/mpeg", output.getvalue(), None if is_whole else seconds


def peaks(data: bytes, count: int) -> list[float]:
    """Returns how loud each of so many stretches is, from 0 to 1. Of a long stretch, only the start is decoded."""
    with opened(data) as sound:
        step, found = max(1, sound.frames // count), []
        for start in range(0, sound.frames, step)[:count]:
            sound.seek(start)
            found.append(float(numpy.abs(sound.read(min(step, 4096), "float32")).max(initial=0)))
    return [each / (max(found) or 1) for each in found]
