"""Sound is stored as it is, read as samples, and refused if any of it is missing."""

import io
import struct

import numpy as np
import pytest
import soundfile
from support import mentions
from support.data import items, loaded, plain, samples, sound, table

CLIPS = plain("folders", "clips", audio="audio:file")
ID3 = b"ID3\4\0\0\0\0\1\0" + bytes(128)


def without_its_count(mp3):
    """Drops the first frame, which tells how many follow."""
    return mp3[mp3.index(mp3[:2], 100) :]


FILES = {
    "a.wav": sound(1),
    "float.wav": sound(2, "WAV", "FLOAT", channels=2),
    "wide.wav": sound(3, "WAVEX", "PCM_24", channels=3),
    "long.wav": sound(4, "RF64"),
    "big-endian.wav": sound(5, endian="BIG"),
    "a.flac": sound(6, "FLAC", rate=22050),
    "a.ogg": sound(7, "OGG", count=60000),
    "a.opus": sound(8, "OGG", "OPUS", count=60000, rate=16000),
    "a.mp3": sound(9, "MP3", count=30000, rate=44100, channels=2),
    "tagged.MP3": ID3 + sound(10, "MP3", count=30000),
    "bare.mp3": without_its_count(
        sound(11, "MP3", count=30000, rate=48000, bitrate_mode="CONSTANT", compression_level=0.5)
    ),
}


def write(repo, files):
    for name, data in files.items():
        repo.write(f"clips/dog/{name}", data)
    repo.configure(CLIPS)


def test_every_format_is_stored_as_it_is_and_read_as_samples(repo):
    write(repo, FILES)
    repo.build()
    assert {each["key"][0].decode(): each["audio"][0] for each in repo.records()} == {
        f"dog/{name}": data for name, data in FILES.items()
    }
    for read in (items(repo), loaded(repo)):
        for name, data in FILES.items():
            expected, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
            assert read[f"dog/{name}"].keys() == {"key", "label", "audio", "audio/rate"}
            assert read[f"dog/{name}"]["audio/rate"] == rate
            np.testing.assert_array_equal(read[f"dog/{name}"]["audio"], expected, strict=True)
    repo.ok("verify", "--decode")


@pytest.mark.parametrize("kept", [lambda size: size - 1, lambda size: size // 2 + 1, lambda size: 30])
def test_a_cut_file_is_a_bad_input(repo, kept):
    write(repo, {name: data[: kept(len(data))] for name, data in FILES.items()})
    assert repo.bad_codes().keys() == {f"dog/{name}" for name in FILES}


def test_a_cut_between_two_frames_or_pages_is_found(repo):
    mp3, ogg = FILES["a.mp3"], FILES["a.ogg"]
    holed = bytearray(ogg)
    holed[len(ogg) // 2] ^= 1
    write(repo, {"a.mp3": mp3[: mp3.rindex(mp3[:2])], "a.ogg": ogg[: ogg.rindex(b"OggS")], "holed.ogg": bytes(holed)})
    assert list(repo.bad_codes().values()) == ["damaged-file"] * 3


def test_what_is_no_usable_sound_is_named(repo):
    flac = bytearray(FILES["a.flac"])
    flac[22:26] = struct.pack(">I", 2**31)
    files = {"empty.wav": sound(1, count=0), "page.wav": "<html>", "a.m4a": b"\0\0\0\x20ftypM4A ", "huge.flac": flac}
    write(repo, {name: bytes(data, "ascii") if isinstance(data, str) else bytes(data) for name, data in files.items()})
    repo.write("clips/dog/twice.ogg", FILES["a.ogg"] + sound(1, "OGG"))
    said = repo.fails("build")
    for facts in ("empty.wav ... no sound", "page.wav ... HTML", "a.m4a ... another format", "twice.ogg ... streams"):
        assert mentions(said, facts)
    assert repo.bad_codes()["dog/huge.flac"] == "too-large"


def test_a_wav_that_was_written_to_a_pipe_is_whole(repo):
    write(repo, {"a.wav": FILES["a.wav"][:40] + b"\xff" * 4 + FILES["a.wav"][44:]})
    repo.build()
    assert items(repo)["dog/a.wav"]["audio"].shape == (4000, 1)


@pytest.mark.parametrize("origin", ["file", "path"])
def test_a_table_names_sounds_with_their_transcripts(repo, origin):
    for number in range(3):
        repo.write(f"in/wavs/{number}.wav", sound(number))
    repo.write("in/t.tsv", table(["path", "words"], *([f"{n}.wav", f"take {n}"] for n in range(3)), delimiter="\t"))
    repo.configure(plain("table", "in/t.tsv", 'images = "in/wavs"', audio=f"audio:{origin}", words="text"))
    repo.build()
    assert {key: each["words"] for key, each in items(repo).items()} == {f"{n}.wav": f"take {n}" for n in range(3)}
    assert "label" not in repo.index()["features"]
    (repo.dataset / "in/wavs/1.wav").unlink()
    assert mentions(said := repo.fails("build"), "1.wav") and " image " not in said


def test_a_script_yields_samples_with_their_rate(repo):
    np.save(repo.dataset / "a.npy", samples(1, channels=2))
    script = """
import numpy
def examples():
    yield {"key": "whole", "audio": numpy.load("a.npy"), "audio/rate": 8000}
    yield {"key": "float", "audio": numpy.load("a.npy")[:, 0] / 32768, "audio/rate": numpy.int64(16000)}
"""
    repo.write("s.py", script)
    repo.configure(plain("python", "s.py", audio="audio"))
    repo.build()
    whole, floats = items(repo)["whole"], items(repo)["float"]
    assert (whole["audio/rate"], floats["audio/rate"]) == (8000, 16000)
    assert np.array_equal(whole["audio"], samples(1, channels=2) / 32768)
    assert np.array_equal(floats["audio"], whole["audio"][:, :1])
    repo.write("s.py", script.replace(', "audio/rate": 8000', ""))
    assert mentions(repo.fails("build"), "whole", '"audio/rate"')


def test_where_finds_a_sound_by_its_bytes(repo):
    write(repo, {"a.wav": sound(1), "b.wav": sound(2)})
    repo.build()
    said = repo.ok("where", repo.write("copy.wav", sound(2)))
    assert "dog/b.wav" in said and "a.wav" not in said


def test_messages_about_sounds_leave_names_with_the_word_image_as_they_are(repo):
    repo.write("clips/image/good.wav", sound(1))
    repo.write("clips/image/the image 1.wav", sound(2)[:30])
    repo.write("clips/no image 2.wav", sound(3))
    repo.configure(CLIPS)
    assert "image/the image 1.wav" in repo.fails("build")
    repo.skip_bad_inputs()
    repo.build()
    assert mentions(repo.said, "left out 1 file", "(no image 2.wav)") and list(repo.labels()) == ["image"]
    repo.write("names.txt", "image/good.wav\nimage/its image 3.wav\n")
    repo.configure(CLIPS.replace('path = "clips"', 'path = "clips"\nlist = "names.txt"'))
    assert mentions(repo.fails("build"), "names.txt, line 2", "no file has this name")
