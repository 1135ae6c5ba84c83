"""The report plays sound, shows text as text, and draws arrays with their range."""

import base64
import io
import re

import numpy as np
import soundfile
from support.data import npy, plain, sound, table


def report(repo):
    repo.build()
    repo.ok("report", "--output", "page.html")
    return (repo.root / "page.html").read_text()


def test_a_long_sound_is_played_in_part(repo):
    for number in range(23):
        repo.write(f"in/a/{number}.wav", sound(number))
    repo.write("in/a/long.wav", sound(1, count=8000 * 90))
    repo.configure(plain("folders", "in", audio="audio:file"))
    page = report(repo)
    played = [base64.b64decode(data) for data in re.findall(r'<audio [^>]*base64,([^"]*)', page)]
    assert sound(0) in played and "media-src data:" in page
    start = max(played, key=len)
    assert len(start) < 240_000 and 50 < soundfile.info(io.BytesIO(start)).duration < 60
    assert "90.00 s, 8,000 Hz, 1 channel" in page and "plays the first" in page


def test_text_stays_text(repo):
    repo.write("t.csv", table(["text", "label"], ["<script>a</script>\nb", "x"]))
    repo.configure(plain("table", "t.csv", text="text"))
    page = report(repo)
    assert "&lt;script&gt;a&lt;/script&gt;<br>b" in page and "<script" not in page and "characters" in page


def test_arrays_are_drawn_with_their_range(repo):
    repo.write("in/a/plane.npy", npy(np.array([[-2.5, np.nan], [0, 7]], "float32")))
    repo.write("in/a/line.npy", npy(np.arange(2000, dtype="int16")))
    repo.configure(plain("folders", "in", x="array:file"))
    page = report(repo)
    assert "float32 [2, 2], -2.5 to 7, 1 not finite" in page and "int16 [2000], 0 to 1,999" in page
    assert page.count("data:image/jpeg") == page.count("<polyline") == 1
