"""The least that understanding an edited COCO file can cost: reading it, and decoding it with msgspec. FILE"""

import sys
from pathlib import Path

import msgspec

print(len(msgspec.json.decode(Path(sys.argv[1]).read_bytes())["images"]), "images")
