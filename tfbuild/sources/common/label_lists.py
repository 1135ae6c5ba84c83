"""Reads the files that `[labels]` names."""

from pathlib import Path

from tfbuild.config import Labels
from tfbuild.sources.common.reader import locate
from tfbuild.sources.common.vocabulary import Vocabulary
from tfbuild.text import decode_text, nfc


def read_vocabulary(settings: Labels, folder: Path, layout_first_id: int) -> Vocabulary:
    first_id = layout_first_id if settings.first_id is None else settings.first_id
    ids = None
    if settings.file is not None:
        names = filter(None, map(str.strip, decode_text(locate(folder, settings.file).read_bytes()).splitlines()))
        ids = {nfc(name): id for id, name in enumerate(names, first_id)}
    return Vocabulary(
        first_id=first_id,
        ids=ids,
        file=Path(settings.file or "").name,
        texts=settings.names if isinstance(settings.names, dict) else {},
        rename={nfc(old): nfc(new) for old, new in settings.rename.items()},
        drop=frozenset(map(nfc, settings.drop)),
    )
