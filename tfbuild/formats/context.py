"""What a format is given while it reads a source: the files, the settings, and a place for its declarations."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tfbuild.errors import TfbuildError
from tfbuild.formats.blocks import BlockLog
from tfbuild.fs.file_system import ARCHIVE, as_written
from tfbuild.fs.source_files import SourceFiles
from tfbuild.index import upgrade
from tfbuild.index.files import IndexFiles
from tfbuild.index.parts import whole_keys
from tfbuild.kinds.layouts import Layout
from tfbuild.labels.vocabulary import Vocabulary
from tfbuild.model.examples import Declared
from tfbuild.model.index import ASKED_IDS, Decision, Label, Member
from tfbuild.model.names import extension
from tfbuild.model.settings import Config, SplitSettings
from tfbuild.text import counted, escaped, shown, some

_HELD_OUT_WORD = re.compile(
    r"(?:(?<![A-Za-z])(?i:val|valid|validation|test|dev|eval|holdout)|Val|Valid|Validation|Test)(?:ing|sets?)?(?![a-z])"
)
_HELD_OUT_FOLDER = re.compile(
    r"(?i)(?:(val|valid|validation|test|testing|hold-?out|held-?out)|dev|eval|evaluation)[ _-]?(?:\d*|set|data|images)"
)


class SourceContext:
    """The state of one reading of a source. Most formats need only `paths`, `files`, `where`, `declare` and `warn`."""

    def __init__(self, files: SourceFiles, *, config: Config, layout: Layout, vocabulary: Vocabulary) -> None:
        self.files = files  # every file is reached through this, which records what the reading depends on
        self.folder = files.folder  # the dataset's; paths in the settings are relative to it
        self.config, self.layout, self.vocabulary = config, layout, vocabulary
        self.indexed = Indexed()  # what earlier builds decided about this source
        self.declared = Declared()
        self.blocks = BlockLog(files)
        self.asked_ids: dict[str, set[int]] = {}  # by class; the files of one source may disagree
        self.held_out: Path | None = None  # a path whose name says that it is not training data

    def paths(self, pattern: str) -> list[Path]:
        """Returns the matches of a source's `path`, and sets `held_out` if one is named like `test.csv`."""
        matches, path = self.files.find(pattern), self.files.locate(pattern)
        # An XML file is named after its image, so only the pattern can say that it is held out.
        named = [path] if extension(path.name) == "xml" else matches
        self.held_out = next((each for each in named if _HELD_OUT_WORD.search(each.name)), self.held_out)
        for parent in {each.parent for each in named}:
            self.held_out = self.held_out or next(self.held_out_folders(parent), None)
        return matches

    def folder_of_images(self, path: str, advice: str) -> Path:
        """Like `paths`, for a format whose `path` is one folder. `advice` is a further sentence for the error."""
        folder = self.files.locate(path)
        if self.paths(path) != [folder] or not self.files.system.is_folder(folder):
            raise TfbuildError(
                f"{shown(folder)} is not a folder. Set the source's path to the folder of the images. {advice}"
            )
        return folder

    def held_out_folders(self, folder: Path) -> Iterator[Path]:
        """Yields the folders of this path that are named like held-out data, unless the dataset lies in them too."""
        suspects = [at for at, name in enumerate(reversed(folder.parts)) if _may_be_held_out(name)]
        for each in (folder, *folder.parents)[: suspects[-1] + 1] if suspects else ():
            if self.folder.is_relative_to(each) or each.parent.name in ("s3:", "gs:"):
                return
            # Outside the repo, dev and eval are more often someone's working folders.
            match = _HELD_OUT_FOLDER.fullmatch(ARCHIVE.sub("", each.name))
            if (match and (match[1] or each.is_relative_to(self.folder.parent.parent))) or self._has_train_twin(each):
                yield each

    def _has_train_twin(self, folder: Path) -> bool:
        """A name such as seg_test or testA may mean anything, except where seg_train or trainA lies beside it."""
        if not (word := _HELD_OUT_WORD.search(name := folder.name)):
            return False
        before, after = name[: word.start()], name[word.end() :]
        twins = (before + train + after for train in ("train", "Train", "TRAIN", "training", "Training"))
        plain = "train" + "".join(filter(str.isdigit, after))  # beside public_test, or test-dev2017
        return any(self.files.exists(folder.parent / twin) for twin in (*twins, plain))

    def where(self, path: Path) -> str:
        """Returns a file's name for `Example.where`, to which a format may add a line number."""
        return escaped(as_written(path, self.folder))

    def sources_in(self, *formats: str) -> list[dict[str, Any]]:
        """Returns the settings of the dataset's sources that have one of these formats."""
        return [each for each in self.config.source if each.get("format") in formats]

    @property
    def is_divided(self) -> bool:
        """Whether the only source is given shares of splits, and so is to be divided whatever its files are called."""
        originals = [each for each in self.config.source if not each.get("override")]
        return len(originals) == 1 and self.config.splits.ratios != SplitSettings().ratios

    def declare(self, name: str, id: int | None = None) -> None:
        """Declares a class, which then exists even without examples, and the id that the source gives it."""
        if self.declared.classes.get(name) is None:
            self.declared.classes[name] = id
        if id is not None:
            self.asked_ids.setdefault(name, set()).add(id)

    def warn(self, text: str) -> None:
        """Adds a warning, which is cached with the part's examples. `text` has no final full stop."""
        self.declared.warnings.append(text)

    def warn_left_out(self, names: Sequence[str], noun: str, why: str, remedy: str = "") -> None:
        """Warns as in "left out 2 masks with no image: a.png, b.png", unless there are no names."""
        if names:
            ending = f" ({some(names)}). {remedy}" if remedy else f": {some(names)}"
            self.warn(f"left out {counted(len(names), noun)} {why}{ending}")

    def warn_of_remarks(self, topic: str, before: str, noun: str, after: str) -> None:
        """Warns of the remarks so far, if there are any, with their count and noun between two phrases."""
        if cases := self.blocks.take_remarks(topic):
            self.warn(f"{before}{' ' if before else ''}{counted(cases.count, noun)}{after}: {cases.some()}")


def _may_be_held_out(name: str) -> bool:
    """This is quick, and comparing paths is not."""
    return bool(_HELD_OUT_WORD.search(name) or _HELD_OUT_FOLDER.match(name))


def where_below(folder: Path, dataset: Path) -> str:
    """Returns how `Example.where` starts for the files in a folder."""
    return f"{escaped(as_written(folder, dataset))}/".removeprefix("./")


class Indexed:
    """One source's share of the index, and the decisions that reading the source makes or keeps.

    A format sometimes has to infer something from the data, such as whether a column holds ids. It does so once. The
    answer is stored in the index as a decision, so that one new row cannot change the meaning of all the others.
    """

    def __init__(
        self,
        files: IndexFiles | None = None,
        source: str = "",
        sources: Collection[str] = (),
        read_keys: Callable[[], set[str]] = set,
    ) -> None:
        """`sources` names today's sources of members. `read_keys` is called only if this one may have been renamed."""
        self._files, self._source, self._sources, self._read_keys = files, source, sources, read_keys
        self.decisions: dict[tuple[str, str], Decision] = {}
        self.consulted = False  # whether reading the source under another index could give another result

    @cached_property
    def _name(self) -> str | None:
        """The source's name in the index, or None if it is new. A renamed source is known by its keys."""
        self.consulted = True
        if self._files is None or self._files.index is None:
            return None
        if self._source not in self._sources:  # corrections leave nothing in the index but their decisions
            return self._source if any(row.source == self._source for row in self._files.decisions()) else None
        if self._source in self._files.index.sources:
            return self._source
        if not (gone := self._files.index.sources.keys() - set(self._sources)):
            return None
        keys = self._read_keys()
        whole = whole_keys(self._files)
        shared = Counter(each.source for _, each in self._files.all_members() if whole(each) in keys)
        return max(sorted(gone & shared.keys()), key=shared.__getitem__, default=None)

    @cached_property
    def _recorded(self) -> dict[str, dict[str, str]]:
        recorded: dict[str, dict[str, str]] = {}
        for row in self._files.decisions() if self._name is not None and self._files else ():
            if row.source == self._name:
                recorded.setdefault(row.topic, {})[row.subject] = row.value
        return recorded

    def recorded(self, topic: str) -> dict[str, str]:
        """Returns the stored decisions on a topic, by subject."""
        return self._recorded.get(topic, {})

    def recorded_by_any(self, topic: str, subject: str) -> str | None:
        """Returns a stored decision of any source, for answers that a new source has to share with the others."""
        self.consulted = True
        rows = self._files.decisions() if self._files and self._files.index else ()
        return next((row.value for row in rows if (row.topic, row.subject) == (topic, subject)), None)

    def was_class_before_decisions(self, name: str) -> bool:
        """Whether an index from before decisions were stored has this class, from whichever source."""
        self.consulted = True
        index = self._files.index if self._files else None
        return index is not None and upgrade.had_class_before_decisions(index, name)

    def record(self, topic: str, subject: str, value: str) -> None:
        """Stores a decision. It stays in the index for as long as each reading of the source records it."""
        subject, value = escaped(subject), escaped(value)
        self.decisions[topic, subject] = Decision(self._source, topic, subject, value)

    def stored_answer(self, topic: str, subject: str) -> bool | None:
        return {"yes": True, "no": False}.get(self.recorded(topic).get(subject, ""))

    def decide(self, topic: str, subject: str, guess: bool, fits: Callable[[bool], bool]) -> bool:
        """Answers a question of yes or no. `guess` is what today's data suggests, and only a new source follows it.

        `fits` says whether the index's classes agree with an answer. If they agree with just one, that one is taken.
        """
        stored = self.stored_answer(topic, subject)
        answer = guess
        if self._name is not None and stored != guess:
            if fits(True) != fits(False):
                answer = fits(True)
            elif stored is not None:
                answer = stored
        self.record(topic, subject, "yes" if answer else "no")
        return answer

    @property
    def predates_decisions(self) -> bool:
        """Whether the index was written before decisions were stored. Then only its members show what was decided."""
        return self._name is not None and self._files is not None and upgrade.predates_decisions(self._files.require())

    @cached_property
    def labels(self) -> dict[str, Label]:
        if self._name is None or self._files is None:
            return {}
        return {label.name: label for label in self._files.require().labels}

    def asked_ids(self, name: str, first_id: int) -> set[int]:
        """Returns the ids that this source last gave a class, or none if `first_id` has changed since."""
        if self._name is None or self._files is None or self._files.require().settings.first_id != first_id:
            return set()
        if self.predates_decisions:
            return {label.given} if (label := self.labels.get(name)) and label.given is not None else set()
        return set(map(int, self.recorded(ASKED_IDS).get(name, "").split()))

    @cached_property
    def members(self) -> dict[str, Member]:
        """The source's members by the key that it gave them. This parses every member list."""
        if self._name is None or self._files is None:
            return {}
        whole = whole_keys(self._files)
        return {whole(member): member for _, member in self._files.all_members() if member.source == self._name}

    @cached_property
    def keys(self) -> set[str]:
        """The keys that it has or once had. One that a build skips or leaves out of a sample is still among them."""
        return self.members.keys() | self._removed.keys()

    def hash_of(self, key: str) -> str | None:
        """Returns the hash that an example has, or had when it was removed."""
        return self.members[key].hash if key in self.members else self._removed.get(key)

    @cached_property
    def _removed(self) -> dict[str, str]:
        if self._name is None or self._files is None:
            return {}
        return {entry.key: entry.hash for entry in reversed(self._files.removed()) if entry.source == self._name}
