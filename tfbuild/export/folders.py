"""Plain folders: `SPLIT/CLASS/` for examples with one class, or `images/SPLIT/` and `masks/SPLIT/` for segmentation."""

import io
import re
from collections.abc import Iterator
from functools import cached_property

from tfbuild.export.base import Format, Record, below_split, image_name, safe_name
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.layouts import Layout
from tfbuild.model.index import RENAMED, Index
from tfbuild.model.names import AUDIO_EXTENSIONS, extension, one_line
from tfbuild.text import counted, some

_SOUNDS = {b"RIFF": ".wav", b"fLaC": ".flac", b"OggS": ".ogg", b"FORM": ".aiff"}
_ENDING = re.compile(r"(?<=[^/])\.\w{1,10}$")


class Folders(Format):
    title = "a folder"

    @staticmethod
    def content_key(layout: Layout, index: Index) -> str | None:
        if not (layout.derives("@label_id") or layout.has_mask):
            return None
        if layout.main:
            return layout.keys_of(layout.main)[KINDS[layout.main.kind].parts[0]]
        if len(layout.roles) == 1:
            return layout.keys_of(layout.roles[0])[KINDS[layout.roles[0].kind].parts[0]]
        texts = [each.key for each in layout.features if each.is_text and not index.features[each.key].many]
        return texts[0] if len(texts) == 1 and not layout.roles else None

    def keys(self) -> set[str]:
        layout = self.built.layout
        return {*self._parts, layout.key_of("@mask") or ""} - {""}

    def from_index(self) -> set[str]:
        return set(filter(None, map(self.built.layout.key_of, ("@label_id", "@label_text"))))

    @cached_property
    def _kind(self) -> str:
        return next((role.kind for role in self.built.layout.roles), "text")

    @cached_property
    def _parts(self) -> list[str]:
        """The features that explain an array's values."""
        layout = self.built.layout
        return [layout.keys_of(layout.roles[0])[part] for part in KINDS[self._kind].spent]

    @cached_property
    def _folders(self) -> dict[str, str]:
        """The folder of each class. No two differ only in case, which many disks ignore."""
        folders, taken = {}, set[str]()
        for label in sorted(self.built.index.labels, key=lambda label: safe_name(label.name) != label.name):
            folder = safe_name(label.name)
            while folder.casefold() in taken:
                folder += f"-{label.id}"
            taken.add(folder.casefold())
            folders[label.name] = folder
        return folders

    def write_split(self, split: str, batches: Iterator[list[Record]]) -> None:
        mask = self.built.layout.key_of("@mask")
        classes = {*self._folders, *(each.subject for each in self.built.decisions(RENAMED))}
        for record in (record for batch in batches for record in batch):
            member = record.member
            first, _, rest = (key := below_split(member.key)).partition("/")
            stem, ending, data = self._file(rest if rest and first in classes and not mask else key, record)
            if mask:
                files = [(f"masks/{split}", ".png", record.values(mask)[0]), (f"images/{split}", ending, data)]
            else:
                files = [(split if member.label is None else f"{split}/{self._folders[member.label]}", ending, data)]
            self.folder.add(member, stem, files)

    def _file(self, key: str, record: Record) -> tuple[str, str, bytes | memoryview]:
        """Returns the stem, the ending and the content of an example's file."""
        if self._kind == "image":
            return *image_name(key, record.content), record.content
        if self._kind == "array":
            import numpy

            shape, (dtype,) = map(record.values, self._parts)
            numpy.save(saved := io.BytesIO(), KINDS["array"].decode([record.content, shape, dtype]))
            return key.removesuffix(".npy"), ".npy", saved.getvalue()
        if self._kind == "audio" and extension(key) not in AUDIO_EXTENSIONS:
            return key, _SOUNDS.get(bytes(record.content[:4]), ".mp3"), record.content
        if self.built.layout.main and (ending := _ENDING.search(key)):
            return key[: ending.start()], ending[0], record.content
        return key, ".txt" if self._kind == "text" else "", record.content

    def finish(self) -> None:
        labels = self.built.index.labels
        names = {each.name: each.name if self.built.layout.has_mask else self._folders[each.name] for each in labels}
        if changed := [f"{name} as {folder}" for name, folder in names.items() if name != folder]:
            self.notes.append(f"no folder can have the name of {counted(len(changed), 'class')}: {some(changed)}")
        if labels:
            self.folder.write("labels.txt", "".join(f"{e.id}:{one_line(names[e.name])}\n" for e in labels).encode())
