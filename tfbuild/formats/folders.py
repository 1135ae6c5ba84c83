"""`CLASS/**/image`, or `SPLIT/CLASS/**/image`. Split lists may choose among the images."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.base import Part, Source, refuse_url
from tfbuild.formats.blocks import Block, Read
from tfbuild.formats.context import SourceContext
from tfbuild.formats.discovery import (
    IMAGE_FOLDERS,
    TABLE_EXTENSIONS,
    FileTree,
    Proposal,
    ProposedSource,
    first_fold,
    possible_lists,
    read_lists,
)
from tfbuild.formats.finder import stem_of
from tfbuild.formats.named_images import has_hash, replaced_file
from tfbuild.formats.split_lists import (
    Entry,
    ImageLookup,
    held_out_classes,
    list_path,
    list_paths,
    list_pattern,
    listed_in,
    read_list,
    split_named,
    split_of_list,
    table_in,
    unmatched,
)
from tfbuild.formats.unused_lists import check_beside_class_folders, lists_near
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.names import extension, split_named_by
from tfbuild.model.problems import Problem
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.parsing.samples import mostly
from tfbuild.text import nfc, shown, some

_UNREADABLE_IMAGES = frozenset(("cr2", "cr3", "nef", "arw", "dng", "orf", "raf", "rw2", "jxl", "psd", "svg", "dcm"))

CLASS_LIST = "labels.txt"  # beside the class folders, as `export` writes it
_MATCH = "listed image"  # the topic of a decision

_SYNSET = re.compile(r"n\d{8}")
# Folders that hold a camera's images, a part of a download, or files that accompany the images.
_NOT_A_CLASS = re.compile(
    r"(?i)(?:.*[-_ ])?(?:images?|imgs?)[-_ ]?(?:part[-_ ]?)?\d+"
    r"|images?|imgs?|jpegimages|masks|labels|annotations|rgb|depth"
)


class Folders(Source, frozen=True):
    list: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_url("list", self.list or "")
        if self.list == "":
            raise ValueError("list is empty. Name a file that lists images, or remove the key")

    def parts(self, context: SourceContext) -> Iterable[Part]:
        """Returns a part for each class folder or, where lists choose among the images, one for all."""
        if self.list is not None:
            return [Part("", context.files.glob_base(self.path))]
        shares_images = _shares_lists(self.path, context)
        parts = self.chosen([*self._folder_parts(context)], context)
        if shares_images:
            context.declared.warnings.clear()  # `read` looks at the folders again, and gives their warnings
        check_beside_class_folders(self, parts, context)
        return [Part("", context.files.glob_base(self.path))] if shares_images else parts

    def chosen(self, parts: Sequence[Part], context: SourceContext) -> Sequence[Part]:
        """Returns the class folders that the source takes."""
        return parts

    def _folder_parts(self, context: SourceContext) -> Iterator[Part]:
        """Yields a part for each class folder. Its name is the start of its examples' keys."""
        base = context.files.glob_base(self.path)
        roots = [root for root in context.paths(self.path) if context.files.system.is_folder(root)]
        if not roots:
            raise TfbuildError(
                f"{shown(context.files.locate(self.path))} is not a folder. "
                "Set the source's path to the folder of class folders; include chooses among their files."
            )
        if not context.layout.main:
            raise ConfigError(
                f'the source "{self.title}" has files, and no feature holds them. '
                'Add one to [features], such as audio = { from = "file", type = "audio" }.'
            )
        if self.labelled and not context.layout.has_own_classes:
            raise ConfigError(
                f'the {context.layout.name} layout has no place for the classes of the source "{self.title}". Choose '
                "another layout or, if its images show no objects, set labelled = false on it."
            )
        for root in roots:
            prefix = "" if root == base else f"{root.relative_to(base).as_posix()}/"
            if not self.labelled:
                yield Part(prefix, root)
                continue
            folders = self._class_folders(root, prefix, context)
            if not _are_splits(root, folders):
                if not (self.split or self.resplit) and (held_out := held_out_classes(folders)):
                    raise ConfigError(
                        f"{shown(root / held_out[0])} is named like held-out data, but would be a class. Exclude it, "
                        "and give it a source with a split. If it is a class, set resplit = true on the source."
                    )
                yield from _class_parts(root, prefix, folders)
                continue
            for name in folders:
                inner = self._class_folders(root / name, f"{prefix}{name}/", context)
                yield from _class_parts(root / name, f"{prefix}{name}/", inner, split=split_named_by(name))

    def _class_folders(self, root: Path, prefix: str, context: SourceContext) -> Sequence[str]:
        files, folders = context.files.strict_listing(root)
        excluded, wanted = self.excluded(), self.wanted()
        loose = [name for name in files if context.files.is_image(root, name) and wanted(prefix + name)]
        loose = [name for name in loose if name != CLASS_LIST]  # where the examples are texts
        remedy = "Move them into one or, if they have no labels, give them a source with labelled = false"
        context.warn_left_out(loose, context.layout.file_noun, f"in {shown(root)} outside any class folder", remedy)
        return [name for name in folders if not excluded(prefix + name)]

    def read(self, part: Part, context: SourceContext) -> Iterator[Input | Block]:
        if not _shares_lists(self.path, context):
            settings = part, _has_splits(part, context)
            return (Block(paths, settings, _parse) for paths in runs(_images(part, context), text_bytes))
        folders = [*self._folder_parts(context)]
        images = {
            example.key: replace(example, path=example.key)
            for folder in folders
            for example in _parse(_images(folder, context), (folder, _has_splits(folder, context)))
        }
        classes = {folder.label for folder in self.chosen(folders, context)}
        listed = _ListedImages(self, images, context, sharing=_sources_at(self.path, context))
        examples = listed.remaining() if self.list is None else listed.named_in(self.list)
        return (example for example in examples if isinstance(example, Rejected) or example.label in classes)


SOURCE = Folders


def _has_splits(part: Part, context: SourceContext) -> bool:
    """Whether the folders of a part without a class are splits."""
    return part.label is None and _are_splits(part.root, context.files.listing(part.root).folders)


def _images(part: Part, context: SourceContext) -> Iterator[str]:
    """Yields the paths of the images below a part's folder."""
    unreadable = []
    for prefix, files in context.files.walk(part.root):
        images = context.files.images_among(part.root / prefix, files)
        if len(images) < len(files):
            unreadable += [part.name + prefix + name for name in files if extension(name) in _UNREADABLE_IMAGES]
        yield from map(prefix.__add__, images)
    if unreadable:
        context.warn(f"left out {some(unreadable)}: raw, vector and layered images must be exported as JPEG or PNG")


def _parse(paths: Iterable[str], settings: tuple[Part, bool], _: Read | None = None) -> Iterator[Example]:
    part, has_splits = settings
    for path in paths:
        split = part.split
        if has_splits:
            split = split_named_by(path.partition("/")[0]) if "/" in path else None
        yield Example(part.name + path, path, part.label, split)


def _sources_at(path: str, context: SourceContext) -> list[dict[str, Any]]:
    """Returns the settings of every source of class folders that has this path."""
    sources = context.sources_in("folders", "imagenet")
    return [each for each in sources if context.files.locate(each["path"]) == context.files.locate(path)]


def _shares_lists(path: str, context: SourceContext) -> bool:
    """Whether any source with this path has a `list`."""
    sources = context.config.source
    return any("list" in each for each in sources) and any("list" in each for each in _sources_at(path, context))


def _class_parts(root: Path, prefix: str, folders: Sequence[str], *, split: str | None = None) -> Iterator[Part]:
    for name, count in Counter(map(nfc, folders)).items():
        if count > 1:
            raise TfbuildError(f'{shown(root)} has two folders "{name}", with accents encoded differently. Join them.')
    return (Part(f"{prefix}{name}/", root / name, name, split) for name in folders)


def _are_splits(root: Path, folders: Sequence[str]) -> bool:
    splits = {split for name in folders if (split := split_named_by(name))}
    others = [name for name in folders if not split_named_by(name)]
    if "train" in splits and len(splits) > 1 and others:
        raise ConfigError(
            f"{shown(root)} has split folders beside others ({some(others)}), so it is unclear which are classes. "
            "Add the others to the source's exclude, or give each split a source of its own."
        )
    return bool(splits) and not others


# Split lists


class _ListedImages:
    """Divides the images of some class folders among the sources that have their path."""

    def __init__(
        self, source: Source, images: dict[str, Example], context: SourceContext, *, sharing: list[dict[str, Any]]
    ) -> None:
        """`images` are by key. `sharing` has the settings of every source with this path, this one included."""
        self._source, self._images, self._context = source, images, context
        self._root = context.files.glob_base(source.path)
        self._lookup = ImageLookup(images)
        self._sources = sharing

    def named_in(self, pattern: str) -> Iterator[Example | Rejected]:
        """Yields the examples of the lists that `pattern` names, in their order."""
        for path in list_paths(self._context, pattern):
            file = self._context.where(path)
            matches = read_list(self._context.files, path, self._lookup.find)
            classes = {entry: self._images[fits[0]].label for entry, fits in matches if entry.label and len(fits) == 1}
            disputed = _disputed(classes, {each.label for each in self._images.values()})
            for entry, fits in matches:
                where = f"{file}, line {entry.line}"
                if len(fits) == 1:
                    example = replace(self._images[fits[0]], where=where)
                    found = self._remembered(entry.name, example)
                    yield Rejected(example, _wrong_label(entry, example)) if entry in disputed else found
                    continue
                problem = unmatched(fits, self._context.layout.file_noun)
                yield Rejected(Example(list_path(entry.name) or f"line {entry.line}", where=where), problem)
        if all("list" in each for each in self._sources) and self._sources[0]["list"] == pattern:
            self._warn_of_unlisted()

    def _remembered(self, name: str, example: Example) -> Example | Rejected:
        """A bare name keeps the class folder that it first matched, unless the image itself has moved."""
        if "/" in (name := nfc(list_path(name))) or "/" not in example.key:
            return example
        indexed, files = self._context.indexed, self._context.files
        earlier = indexed.recorded(_MATCH).get(name, nfc(example.key))
        if earlier == nfc(example.key) or has_hash(files, self._root / example.path, indexed.hash_of(earlier)):
            indexed.record(_MATCH, name, nfc(example.key))
            return example
        indexed.record(_MATCH, name, earlier)
        return Rejected(Example(earlier, where=example.where), replaced_file(earlier, example.key).problem)

    def remaining(self) -> Iterator[Example]:
        """Returns the examples that no list names."""
        files = self._context.files
        patterns = (list_pattern(files, each["list"]) for each in self._sources if "list" in each)
        listed = listed_in(files, (path for each in patterns for path in files.find(each)), self._lookup.find)
        return (example for key, example in self._images.items() if key not in listed)

    def _warn_of_unlisted(self) -> None:
        left = list(filter(self._source.wanted(), (each.key for each in self.remaining())))
        why = f"of {shown(self._context.files.locate(self._source.path))} that no list names"
        remedy = "To use them, add a source with the same path and no list"
        self._context.warn_left_out(left, self._context.layout.file_noun, why, remedy)


def _disputed(classes: dict[Entry, str | None], folders: set[str | None]) -> set[Entry]:
    """Returns the entries whose label names another class folder, or is not what most in their folder have."""
    named = {entry for entry in classes if entry.label in folders and not entry.label.isdigit()}
    disputed = {entry for entry in named if entry.label != classes[entry]}
    if None in folders or len({entry.label for entry in classes}) > 2 * len(folders):
        return disputed  # what follows the names is no class, but a size, say
    sizes, counts = Counter(classes.values()), Counter((folder, entry.label) for entry, folder in classes.items())
    rare = {entry for entry, folder in classes.items() if 2 * counts[folder, entry.label] <= sizes[folder]}
    return disputed | (rare - named)


def _wrong_label(entry: Entry, example: Example) -> Problem:
    return Problem(
        f'its label "{entry.label}" does not go with its folder, {example.label}. Correct the line or move the file',
        setting='read the list with format = "table" to use its labels',
    )


# Detection of class folders and ImageNet's synset folders, with the folders or lists that divide them


def detect(tree: FileTree) -> Proposal:
    if not tree.images or tree.path != tree.root:
        return Proposal("folders", [])
    folders = _image_folders(tree)
    top = folders.unwrap(tree.root)
    children = folders.children(top)
    splits = {child: split for child in children if (split := split_named(child.name))}
    # A class may be called "train" or "test tube", so one name like a split's is not enough.
    nested = {child for child in children if folders.children(folders.unwrap_split(child))}
    names_inside = [{each.name for each in folders.children(child)} for child in children]
    if len(splits) == len(children) or (nested & splits.keys() and (len(splits) > 1 or nested <= splits.keys())):
        proposal = _from_split_folders(tree, folders, top=top, splits=splits)
    elif all(names and all(map(split_named_by, names)) for names in names_inside):  # CLASS/SPLIT/IMAGE
        names = sorted(set().union(*names_inside))
        sources = [ProposedSource(top, split_named_by(name), {"include": f"*/{name}/*"}) for name in names]
        proposal = Proposal("folders", sources)
    else:
        proposal = Proposal("folders", [ProposedSource(top, tree.split_of(top))], doubtful=len(children) < 2)
        if tree.split_of(top) is None:
            _apply_split_lists(tree, top, proposal)
    classes = [each.name for root in (top, *map(folders.unwrap_split, splits)) for each in folders.children(root)]
    are_classes = not all(_NOT_A_CLASS.fullmatch(name) for name in classes if top / name not in splits)
    if not any(source.is_labelled for source in proposal.sources) or (len(classes) > len(splits) and not are_classes):
        roots = splits.items() or [(top, tree.split_of(top))]
        unlabelled = [ProposedSource(root, split, {"labelled": False}) for root, split in roots]
        return Proposal("folders", unlabelled, doubtful=True)
    if 2 * sum(bool(_SYNSET.fullmatch(name)) for name in classes) >= len(classes) - len(splits):
        proposal.format, proposal.doubtful = "imagenet", False
    proposal.claims = partial(_accompanies, tree, proposal.sources)
    return proposal


def _image_folders(tree: FileTree) -> "_ImageFolders":
    below: defaultdict[Path, set[Path]] = defaultdict(set)
    for folder in tree.images:
        while folder != tree.root and folder not in below[folder.parent]:
            below[folder.parent].add(folder)
            folder = folder.parent
    return _ImageFolders(below)


class _ImageFolders(NamedTuple):
    """The hierarchy of the folders that have images in or below them."""

    below: defaultdict[Path, set[Path]]

    def children(self, folder: Path) -> list[Path]:
        return sorted(self.below[folder])

    def unwrap(self, folder: Path) -> Path:
        """Descends through the folders that an archive or a project puts around the data."""
        children = self.children(folder)
        inner = [each for each in children if each.name.lower() in ("images", "jpegimages")] or children
        if len(inner) != 1 or _SYNSET.fullmatch(inner[0].name):
            return folder
        # A download of a branch, such as pets-dev, is no split if it has the splits inside.
        if split_named(inner[0].name) and sum(bool(split_named_by(each.name)) for each in self.children(inner[0])) < 2:
            return folder
        is_wrapper = self.children(inner[0]) or inner[0].name.lower() in (*IMAGE_FOLDERS, folder.name.lower())
        return self.unwrap(inner[0]) if is_wrapper else folder

    def unwrap_split(self, folder: Path) -> Path:
        """Like `unwrap`, but first enters a repeated split folder, as in seg_train/seg_train."""
        repeated = folder / folder.name
        return self.unwrap(repeated if self.children(folder) == [repeated] else folder)


def _from_split_folders(tree: FileTree, folders: _ImageFolders, *, top: Path, splits: dict[Path, str]) -> Proposal:
    """Proposes a source for each split folder in `top`, as in SPLIT/CLASS/IMAGE."""
    proposal, children = Proposal("folders", []), folders.children(top)
    classes = {each.name for child in splits for each in folders.children(folders.unwrap_split(child))}
    for child, split in splits.items():
        if folders.children(inner := folders.unwrap_split(child)):
            proposal.sources.append(ProposedSource(inner, split))
        elif classes and (table := _table_of_classes(tree, inner, split=split, classes=classes)):
            proposal.sources.append(table)
        elif not split.startswith("train"):
            proposal.sources.append(ProposedSource(inner, split, {"labelled": False}))
        else:
            proposal.warnings.append(
                f"left out {shown(child)}, which has no class folders. Sort its images into some, "
                'or add a source with format = "table" that labels them'
            )
    if others := [shown(child) for child in children if child not in splits]:
        proposal.warnings.append(f"left out {some(others)}: not named like a split")
    plain = [ProposedSource(child, name) for child in children if (name := split_named_by(child.name))]
    if plain and proposal.sources == plain and {child.name for child in children} == _folder_names(tree, top):
        proposal.sources = [ProposedSource(top)]  # one source finds such plainly named splits by itself
    return proposal


def _folder_names(tree: FileTree, folder: Path) -> set[str]:
    with tree.system.entries(folder) as entries:
        return {each.name for each in entries if each.is_dir() and each.name[0] != "."}


def _table_of_classes(tree: FileTree, folder: Path, *, split: str, classes: Collection[str]) -> ProposedSource | None:
    """Finds a table that gives each image of a flat folder one of `classes`, as Tiny ImageNet's does for val."""
    stems = {stem_of(name) for name in tree.images.get(folder, ())}
    for path in tree.files("csv", "tsv", "txt"):
        if "submission" in path.name.lower() or tree.split_of(path) != split:
            continue
        try:
            table = table_in(tree.head(path))
        except TfbuildError:
            continue
        columns = {at + 1: [row.cell(at) for row in table.sample] for at in range(table.width)}
        images = (at for at, cells in columns.items() if mostly(lambda cell: stem_of(cell) in stems, cells))
        image = next(images, None)
        labels = [at for at, cells in columns.items() if at != image and all(cell in classes for cell in cells)]
        if image and labels:
            roles = {"image": image, "label": labels[0]}
            settings = {"images": None if folder == path.parent else folder, "columns": roles}
            return ProposedSource(path, split, settings, format="table")
    return None


def _apply_split_lists(tree: FileTree, top: Path, proposal: Proposal) -> None:
    """Proposes a source for each split list that came with the class folders in `top`."""
    paths, images = dict.fromkeys((*possible_lists(tree), *lists_near(tree.system, top))), tree.images_below(top)
    lists = first_fold(read_lists(tree, (path for path in paths if _is_plain_list(tree, path)), images))
    # Each class folder, paired with the label that the lists give to its images.
    pairs = {(image.partition("/")[0], label) for each in lists for image, label in each.labels.items() if label}
    if not lists or not len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
        return  # if the labels do not match the folders one to one, these files are tables
    proposal.sources = [ProposedSource(top, each.split, {"list": each.path}) for each in lists]
    listed = {image for each in lists for image in each.labels}
    if all(each.split != "train" for each in lists) and {*images} - listed:
        proposal.sources.append(ProposedSource(top, "train"))  # it takes the images that no list names
    classes = {image.partition("/")[0] for image in listed}
    if dict(pairs).keys() == classes and all(re.fullmatch(r"0|[1-9][0-9]{0,5}", label) for _, label in pairs):
        proposal.class_ids = {name: int(label) for name, label in sorted(pairs)}


def _is_plain_list(tree: FileTree, path: Path) -> bool:
    """Whether the file only lists images. A table with a header and several columns says more, as may JSON."""
    head = tree.head(path)
    if extension(path.name) == "json":
        return not re.search(r'"\s*:\s*[^\s\[]', head)
    try:
        table = table_in(head)
    except TfbuildError:
        return False
    return table.width < (2 if table.header else 3) or (table.delimiter == " " and not table.header and table.width < 5)


def _accompanies(tree: FileTree, sources: list[ProposedSource], path: Path) -> bool:
    """Whether a file that could be read as a table is part of the class folders that `sources` read."""
    if extension(path.name) not in TABLE_EXTENSIONS:
        return False
    if any(path in (source.path, source.settings.get("list")) for source in sources):
        return True
    if any("list" in source.settings for source in sources):  # another fold, or trainval
        return split_of_list(path.name) is not None and _is_plain_list(tree, path)
    return bool(_SYNSET.fullmatch(path.parent.name))  # Tiny ImageNet's boxes
