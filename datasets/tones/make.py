"""Makes tones that rise, fall or stay level: `python datasets/tones/make.py [HOW_MANY]`. Those that exist are kept."""

import random
import sys
from pathlib import Path

import numpy as np
import soundfile

RATE = 8000
OCTAVES = {"rising": 1, "level": 0, "falling": -1}


def tone(name: str, number: int) -> np.ndarray:
    dice = random.Random(f"{name} {number}")
    progress = np.linspace(0, 1, int(RATE * dice.uniform(0.15, 0.3)))
    pitch = dice.uniform(400, 900) * 2 ** (OCTAVES[name] * progress)
    return 0.5 * np.sin(np.pi * progress) * np.sin(2 * np.pi * np.cumsum(pitch) / RATE)


if __name__ == "__main__":
    for name in OCTAVES:
        (folder := Path(__file__).parent / "clips" / name).mkdir(parents=True, exist_ok=True)
        for number in range(int(sys.argv[1]) if len(sys.argv) > 1 else 10):
            if not (path := folder / f"{number:03d}.wav").exists():
                soundfile.write(path, tone(name, number), RATE)
