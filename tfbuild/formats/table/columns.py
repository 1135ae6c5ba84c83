"""The columns of a table: their usual headings, their roles, and what those without a role hold."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise

from tfbuild.formats.headings import ANSWERS, GROUPS, LISTS_OF_LABELS, PLAIN_ROLES, Given, Name
from tfbuild.formats.table.label_cells import is_yes_or_no
from tfbuild.kinds.layouts import PLAIN, Layout
from tfbuild.model.names import SPLIT_FOLDERS
from tfbuild.parsing.samples import mostly
from tfbuild.parsing.tables import Row, Table, TableError, folded, names_an_image
from tfbuild.parsing.values import is_numeral
from tfbuild.text import some

_CENTRES = {"xcenter", "xcentre", "centerx", "centrex", "cx", "xc"}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BOX_FORMS = (_CORNERS, ("x", "y", "w", "h"), ("xmin", "ymin", "w", "h"), ("bbox",))
_BELOW_TWO = re.compile(r"[-+]?(?:[01]?(?:[.,]\d*)?|\d[.,\d]*[eE]-\d+)")
DECIMAL = re.compile(r"-?[0-9]*\.?[0-9]+")
_SIZE = ("width", "height")
_COUNTERS = ("", "unnamed0", "unnamed01", "level0", "index", "idx", "id", "no")
LIST_ROLES = ("label", "target", "caption")  # these may have several columns

_PLAIN_LABELS = {name for group in GROUPS["label"][:-2] for name in group}  # never the name of a class

ALL_DIFFERENT = "another value in each row"
ROW_NUMBERS = "row numbers"
_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*(?:[eE][-+]?\d+)?|[-+]?\d[.\d]*[eE]-\d+")
_JSON = re.compile(r"(?s)\{.*\}|\[.*\]")
_NUMBERS = re.compile(r"(?:\S+\s+)?(?:[-+.\d]+[\s,;]+){3}[-+.\d]+\b.*")  # a box, a polygon or a run-length mask
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = re.compile(
    rf"""(?ix) (?:
      (?:19|20)\d\d ([-/:._]) \d\d? \1 \d\d?  |  \d\d? ([-/]) \d\d? \2 (?:\d\d){{1,2}}  |  \d\d?\.\d\d?\.\d{{4}}
    | (?:19|20)\d\d (?:0[1-9]|1[0-2]) [0-3]\d (?:\d{{4,9}})?  |  \d{{4}}年\d\d?月.*
    | (?:[a-z]+,?\ )? (?:\d\d?[-\ ]{_MONTH} | {_MONTH}\ \d\d?) [-,\ ]+ \d{{2,4}}
    | \d\d?:\d\d (?::\d\d)? (?:[.,:]\d+)? (?:[ap]m|z|[-+][\d:]+)?
    | 1\d{{9}} (?:\d{{3}}){{0,3}} (?:\.\d+)?  # since 1970, in seconds or in their parts
    ) (?:[-T_,\ ].*)?"""
)
# Scripts without spaces, each with about the number of letters in a word: Chinese and hiragana; katakana and Thai.
_UNSPACED = {re.compile("[\u3040-\u309f\u3400-\u9fff]"): 2, re.compile("[\u30a0-\u30ff\u0e00-\u109f\u1780-\u17ff]"): 5}
_FULL_STOPS = (".", "!", "?", "\u3002", "\uff01", "\uff1f")
_PROSE_HEADING = re.compile(
    r"(?i)caption|text|descri|sentence|prompt|comment|question|title|描述|[说説說]明|キャプション|คำบรรยาย"
)
_MEASURE_HEADING = re.compile(r"(?i)size|count|bytes|width|height|area")
_TIME_HEADING = re.compile(r"(?:^date|^time|datetime|stamp)(?:[mnu]?s|secs?|seconds|taken)?$|^(?:creat|updat|captur)ed")
_ID_HEADING = re.compile(r"(?i:(?:\b|_)(?:id|uid|uuid|guid|hash|md5|sha\d+|checksum))$|[a-z]I[dD]$")
_COUNTER_HEADING = re.compile(r"(?:frame|row|slice|page)(?:no|nr|num|number|idx|index)?")
_CLASS_HEADING = re.compile(r"cls|class|label|categ|species|breed|taxon|landmark|individual|identity|person")
_ORIGIN_HEADING = re.compile(r"source|origin|(?:k?|cv)fold|licen[cs]e|copyright|photographer|annotator|notes?")
_SPLIT_WORDS = r"train|val|valid|validate|validation|test|dev|eval|evaluation|holdout"
_SPLIT = re.compile(rf"(?:public|private)?({_SPLIT_WORDS}|query|gallery)(?:ing|val|set|data|\d*)")
_FLAG_HEADING = re.compile(rf"(?:is|in|for)?({_SPLIT_WORDS})(?:ing)?(?:set|data|image|img)?")
_FEW = 20  # in fewer rows, classes need not repeat
_HANDFUL = 5  # so many classes may well be listed in order


class Columns:
    """`find_columns` fills in the roles. `reserved` are the headings that `[features]` reads."""

    def __init__(self, table: Table, given: Given, reserved: Iterable[str]) -> None:
        self.table, self.given = table, given
        self.headings = table.header.cells if table.header else [""] * table.width
        self.folded = [folded(heading) for heading in self.headings]
        self._reserved = {folded(name) for name in reserved}
        self.roles: dict[str, int] = {}
        self.answers: list[int] = []  # the columns of the targets, of the captions, or of the classes if each has one
        self.box: tuple[str, ...] = ()  # the roles that make up a box

    def yes_or_no(self) -> list[int]:
        """Returns the headed columns with no role that hold 0 and 1. A slip in one is a bad row, and not a new role."""
        free = [at for at in self.free() if self.folded[at] not in self._reserved and self.headings[at]]
        free = [at for at in free if not self._marks_a_split(at)]
        cells = {at: self.values(at) for at in free}
        if 0 in free and self.folded[0] in _COUNTERS and counts_up(cells[0]):
            free.remove(0)
        marked = [at for at in free if _are_yes_or_no(cells[at])]
        if any(len(cells[at]) < len(self.table.sample) / 2 for at in marked):  # a blank is no, so some may be empty
            return [at for at in free if at in marked or not cells[at]]
        return marked

    def numeric(self) -> list[int]:
        """Returns the columns with no role that hold numbers, except ids."""
        spare = (at for at in self.spare() if not re.search(r"(?i:\bid|_id)$|[a-z]I[dD]$", self.headings[at]))
        return [at for at in spare if mostly(is_numeral, self.values(at))]

    def passed_over(self, with_a_yes: Callable[[list[int]], set[int]]) -> list[int]:
        """Returns the columns that seem to say yes or no to a class, but are not read.

        `with_a_yes` searches whole columns, since that of a class which was added later starts with blanks.
        """
        blank = [at for at in self.spare() if not self.values(at)]
        return sorted({*self.yes_or_no(), *(with_a_yes(blank) if blank else ())})

    def classes_of_boxes(self) -> list[int]:
        """Returns the columns with no role that may hold the class of each box."""
        return [at for at in self.unused() if self.may_hold_words(at) or is_class_heading(self.headings[at])]

    @property
    def doubtful_heading(self) -> str | None:
        """The heading of the label's column, or None if it or the settings say that the column holds classes."""
        heading = self.headings[self.roles["label"]]
        is_sure = any(folded(heading) in group for group in (*GROUPS["label"][:-1], LISTS_OF_LABELS))
        return None if is_sure or "label" in self.given else heading

    def unused(self, rows: list[Row] | None = None) -> list[int]:
        """Returns the columns that have no role, but have values in these rows, or else in the first ones."""
        return [at for at in self.spare() if any(row.cell(at) for row in rows or self.table.sample)]

    def may_hold_words(self, column: int) -> bool:
        """Whether a column may hold the names of classes."""
        has_words = any(not (is_numeral(cell) or is_yes_or_no(cell)) for cell in self.values(column))
        return has_words and column in self.spare() and self.may_hold_classes(column)

    @property
    def has_box_headings(self) -> bool:
        roles = {role for role, groups in GROUPS.items() for group in groups if {*group} & {*self.folded}}
        is_sized = roles >= {"x", "y", "width", "height"} or bool(_CENTRES.intersection(self.folded))
        return (is_sized or any(roles.issuperset(form) for form in _BOX_FORMS[:-1])) and not self.has_many_points

    @property
    def has_many_points(self) -> bool:
        """Whether x1, y1, x2 and y2 are the first of more points, and so no box."""
        return {"x3", "y3"} <= {*self.folded} and not {"xmin", "left"} & {*self.folded}

    @property
    def is_from_open_images(self) -> bool:
        return {"imageid", "labelname", "confidence"} <= {*self.folded}

    @property
    def is_from_hugging_face(self) -> bool:
        return self.heading("image") == "file_name"

    def take_groups_for_crowds(self) -> None:
        """Open Images calls a crowd a group."""
        if (group := self.named("IsGroupOf")) is not None:
            self.roles.setdefault("is_crowd", group)

    def repeats_size_of_boxes(self) -> bool:
        """Whether the columns width and height hold the size of each box, and so not that of its image."""
        rows = [
            [*box_cells(row, self.roles, self.box), *(row.cell(self.roles.get(at)) for at in _SIZE)]
            for row in self.table.sample
        ]
        boxes = [[float(cell) for cell in row] for row in rows if len(row) == 6 and all(map(DECIMAL.fullmatch, row))]
        has_corners = self.box == _CORNERS
        gaps = (abs(box[2 + at] - has_corners * box[at] - box[4 + at]) for box in boxes for at in (0, 1))
        return all(gap <= 1 for gap in gaps) and any(max(box[:2]) > 1 for box in boxes)

    def are_fractions(self, rows: list[Row]) -> bool:
        """Whether the boxes of these rows seem to be in 0..1. A few may reach outside their image."""
        cells = [cell for row in rows for cell in box_cells(row, self.roles, self.box) if is_numeral(cell)]
        small = [cell for cell in cells if _BELOW_TWO.fullmatch(cell)]
        return len(small) > 0.9 * len(cells) and any(re.search(r"[.,]\d*[1-9]", cell) for cell in small)

    def name_of(self, column: int) -> Name:
        """Returns how the `columns` setting names a column."""
        return self.headings[column] or column + 1

    def described(self, column: int) -> str:
        return f'column "{self.headings[column]}"' if self.headings[column] else f"column {column + 1}"

    def setting(self, **roles: Name | list[Name]) -> str:
        """Returns the `columns` setting with these roles added, as it is written."""
        pairs = (f"{role} = {json.dumps(name, ensure_ascii=False)}" for role, name in {**self.given, **roles}.items())
        return f"columns = {{ {', '.join(pairs)} }}"

    def heading(self, role: str) -> str:
        return self.headings[self.roles[role]] or role

    def named(self, name: str) -> int | None:
        exact = [at for at, heading in enumerate(self.headings) if heading == name]
        fits = exact or [at for at, heading in enumerate(self.folded) if heading and heading == folded(name)]
        if len(fits) > 1:
            raise TableError(f'has {len(fits)} columns headed "{name}". Rename or remove all but one')
        return fits[0] if fits else None

    def listed(self, columns: Iterable[int] = ()) -> str:
        return some([self.headings[at] or f"column {at + 1}" for at in columns or range(len(self.headings))], 12)

    def values(self, column: int) -> list[str]:
        return [cell for row in self.table.sample if (cell := row.cell(column))]

    def free(self) -> list[int]:
        return [at for at in range(len(self.folded)) if at not in self.roles.values() and at not in self.answers]

    def holds_images(self, column: int) -> bool:
        return mostly(lambda cell: names_an_image(cell) and "://" not in cell, self.values(column))

    def spare(self) -> list[int]:
        """Returns the columns that may hold a class."""
        spare = [at for at in self.free() if self.folded[at] not in self._reserved and not self.holds_images(at)]
        spare = [at for at in spare if not (are_splits({*self.values(at)}) or self._marks_a_split(at))]
        if self.table.header:
            return [at for at in spare if self.folded[at] not in _COUNTERS]
        spare = [at for at in spare if self.values(at)]
        is_numbered = spare[:1] == [0] and self.values(0)[0] in ("0", "1") and counts_up(self.values(0))
        return spare[1:] if is_numbered and (len(spare) > 1 or len(self.values(0)) > 2) else spare

    def _marks_a_split(self, column: int) -> bool:
        """Whether it is headed like is_valid. A plain train or test may be a class."""
        return self.folded[column].startswith("is") and flagged_split(self.headings[column]) is not None

    def may_hold_classes(self, column: int) -> bool:
        values = self.values(column)
        if not values or why_not_classes(values, self.headings[column]):
            return False
        if not all(map(is_numeral, values)):
            return True
        # Numbers may as well be coordinates or the ids of other things.
        return bool(self.table.header) and not self.folded[column].endswith(("id", "annotator"))


def box_cells(row: Row, roles: dict[str, int], box: tuple[str, ...]) -> list[str]:
    cells = [row.cell(roles[role]) for role in box]
    return re.findall(r'[^\s,;"]+', cells[0].strip("[]() ")) if len(cells) == 1 else cells


def _are_yes_or_no(cells: list[str]) -> bool:
    others = [cell for cell in cells if not is_yes_or_no(cell)]
    return 2 * len(others) <= len(cells) and len({*others}) < 3 and len(others) < len(cells)


# Which column plays which role: as the settings say, else by its name, else by what it holds


def find_columns(
    table: Table,
    given: Given,
    *,
    reserved: Iterable[str] = (),
    labelled: bool = True,
    layout: str = "classification",
    separator: str | None = None,
) -> Columns:
    """`given` is the `columns` setting, and `reserved` are the headings that `[features]` reads. Raises TableError."""
    columns = Columns(table, given, reserved)
    _assign_given(columns, layout)
    marked = columns.yes_or_no() if layout == "multilabel" else []  # a class may be called "photo" or "set"
    if "image" not in columns.roles:
        columns.roles["image"] = _image(columns, [at for at in columns.free() if at not in marked])
    if "split" not in columns.roles and (split := _usual(columns, "split")) is not None and split not in marked:
        columns.roles["split"] = split
    if not labelled:
        columns.answers = []
    elif layout in ANSWERS:
        columns.answers = columns.answers or _find_answers(columns, *ANSWERS[layout])
    elif not columns.answers and layout == "multilabel":
        _find_labels(columns, separator)
    elif not columns.answers:
        _find_class_and_box(columns)
    return columns


def find_plain_columns(
    table: Table, given: Given, *, reserved: Iterable[str], labelled: bool, layout: Layout, separator: str | None
) -> Columns:
    """Like `find_columns`, for the layouts without an image."""
    own_file, has_files = layout.main.name if layout.main else "", bool(layout.main or layout.file_fields)
    columns = Columns(table, given, reserved)
    for role in sorted(given.keys() - {*PLAIN_ROLES, "image"}):
        raise TableError(f"has {role} in columns, which the plain layout cannot hold. Read it in [features]")
    _assign_given(columns, PLAIN)
    roles = columns.roles
    if "file" in roles:
        roles["image"] = roles.pop("file")
    if own_file and "image" not in roles:
        usual = (columns.named(own_file), _usual(columns, "image"))
        if (found := next((at for at in usual if at is not None), None)) is None:
            setting = columns.setting(file="...")
            raise TableError(f"has no column for the file (it has: {columns.listed()}). Name it, as in {setting}")
        roles["image"] = found
    # A file's path makes a better key than a number does.
    keys = (columns.named(name) for name in (("key",) if has_files else ("key", "id")))
    if "key" not in given and (key := next((at for at in keys if at is not None), None)) is not None:
        roles["key"] = key
    if "split" not in roles and (split := _usual(columns, "split")) is not None:
        roles["split"] = split
    if not labelled:
        columns.answers = []
    elif "label" not in given and layout.has_labels:
        _find_labels(columns, separator)
    elif "label" not in given and (spare := columns.spare()):
        label = _usual(columns, "label", spare)
        roles["label"] = _only(columns, spare, "label") if label is None else label
    return columns


def _assign_given(columns: Columns, layout: str) -> None:
    wanted = ANSWERS[layout][0] if layout in ANSWERS else "label"
    for role, names in columns.given.items():
        if role in ("key", "file") and layout != PLAIN:
            raise TableError(f'has a {role} in columns, which only layout = "plain" takes. Name the image instead')
        if role in LIST_ROLES and role != wanted:
            needed = next((name for name, answer in ANSWERS.items() if answer[0] == role), "classification")
            raise TableError(f'has a {role} in columns, which the {layout} layout cannot hold. Set layout = "{needed}"')
        if not isinstance(names, str | int):
            columns.answers += [_given(columns, role, name) for name in names]
        elif role in ("target", "caption"):
            columns.answers = [_given(columns, role, names)]
        else:
            columns.roles[role] = _given(columns, role, names)
    if wanted == "label" and not all(columns.headings[at] for at in columns.answers):
        raise TableError("has no heading to name the class of each column in label. Add a header")


def _find_class_and_box(columns: Columns) -> None:
    """Takes the columns for one-hot classes only if they are nothing but 0 and 1, and give no label or box."""
    roles, marked = dict(columns.roles), columns.yes_or_no()
    has_roles = roles.keys() - {"image", "split"} or _PLAIN_LABELS.intersection(columns.folded)
    may_be_one_hot = len(marked) > 1 and {*columns.spare()} <= {*marked} and not has_roles
    try:
        _find_usual_roles(columns)
    except TableError:
        if not may_be_one_hot:
            raise
    else:
        if not (may_be_one_hot and columns.box == ("bbox",)):
            return
    columns.roles, columns.answers, columns.box = roles, marked, ()


def _find_usual_roles(columns: Columns) -> None:
    for role in GROUPS:
        if role not in (*columns.roles, *columns.given) and (found := _usual(columns, role)) is not None:
            columns.roles[role] = found
    if not columns.table.header:
        _by_position(columns)
    columns.box = _box(columns)
    if columns.box and not columns.given.keys() & {"width", "height"} and columns.repeats_size_of_boxes():
        del columns.roles["width"], columns.roles["height"]
    if not columns.box and "label" not in columns.roles and columns.table.sample:
        columns.roles["label"] = _only(columns, columns.spare(), "label")


def _find_labels(columns: Columns, separator: str | None) -> None:
    if "label" in columns.roles or not columns.table.sample:
        return
    _split_by_position(columns)
    marked = columns.yes_or_no() if separator is None else []
    plain = [at for at in columns.free() if columns.folded[at] in (*_PLAIN_LABELS, *LISTS_OF_LABELS)]
    others = [at for at in columns.free() if at not in marked]
    if plain:
        columns.roles["label"] = _only(columns, plain, "label")
    elif others and (usual := _usual(columns, "label", others)) is not None:
        columns.roles["label"] = _only(columns, [usual, *marked] if len(marked) > 1 else [usual], "label")
    elif len(marked) > 1 or (marked and not any(map(columns.may_hold_words, others))):
        columns.answers = marked
    else:
        columns.roles["label"] = _only(columns, columns.spare(), "label")


def _find_answers(columns: Columns, role: str, usual: str) -> list[int]:
    _split_by_position(columns)
    fitting = columns.numeric() if role == "target" else [at for at in columns.spare() if at not in columns.numeric()]
    for rank, group in enumerate(usual.split("|")):
        stems = {at: columns.folded[at].rstrip("0123456789") for at in (fitting if rank else columns.free())}
        fits = [at for at, stem in stems.items() if stem in group.split()]
        if len({stems[at] for at in fits}) == 1 and not (stems[fits[0]] == "y" and len(fitting) > len(fits)):
            return sorted(fits, key=lambda at: (len(columns.folded[at]), columns.folded[at]))
    return [_only(columns, fitting or columns.spare(), role)] if columns.table.sample else []


def _given(columns: Columns, role: str, name: str | int) -> int:
    column = columns.named(name) if isinstance(name, str) else name - 1
    if column is None or (column >= len(columns.headings) and columns.table.sample):
        raise TableError(f"has no column {name!r} for the {role}. Set columns to one of: {columns.listed()}")
    columns.headings += [""] * (column + 1 - len(columns.headings))
    return column


def _only(columns: Columns, candidates: list[int], role: str) -> int:
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        problem = f"has several columns that could be the {role} ({columns.listed(candidates)})"
    else:
        problem = f"has no column for the {role} (it has: {columns.listed()})"
    fitting = [at for at in candidates if role != "label" or columns.may_hold_classes(at)]
    if role == "label" and candidates and not fitting:
        raise TableError(
            f"{problem}, but none looks like classes. If one holds them, name it in columns. For numbers to "
            'predict, set layout = "regression". Otherwise add one, or set labelled = false'
        )
    example: Name | list[Name] = columns.name_of(fitting[0]) if fitting else "..."
    several = columns.yes_or_no() if role == "label" else fitting
    if role in LIST_ROLES and len(several) > 1:
        example = [columns.name_of(at) for at in several]
    other_way = ", or set labelled = false" if role in LIST_ROLES and not candidates else ""
    if role == "label" and any(columns.folded[at].startswith("caption") for at in candidates):
        other_way = ', or set layout = "caption"'
    raise TableError(f"{problem}. Name it, as in {columns.setting(**{role: example})}{other_way}")


def _usual(columns: Columns, role: str, among: Iterable[int] = ()) -> int | None:
    for rank, group in enumerate(GROUPS[role]):
        fits = [at for at in among or columns.free() if columns.folded[at] in group]
        if role == "split" and rank:  # "set" has other meanings
            fits = [at for at in fits if any(cell.lower() in SPLIT_FOLDERS for cell in columns.values(at))]
        if fits:
            return _only(columns, fits, role)
    return None


def _image(columns: Columns, likely: list[int]) -> int:
    holding = [at for at in columns.free() if columns.holds_images(at)]
    if (usual := _usual(columns, "image", holding or likely)) is not None:
        return usual
    if holding or columns.table.header:
        return _only(columns, holding, "image")
    return next((at for at in columns.free() if columns.values(at)), 0)


def _split_by_position(columns: Columns) -> None:
    for at in () if columns.table.header else columns.free():
        cells = columns.values(at)
        if cells and all(cell.lower() in SPLIT_FOLDERS for cell in cells) and {*columns.spare()} - {at}:
            columns.roles.setdefault("split", at)


def _by_position(columns: Columns) -> None:
    """Finds the split and the label in a table with no header. Four unnamed columns of numbers are refused."""
    _split_by_position(columns)
    spare = columns.spare()
    numeric = [at for at in spare if all(map(is_numeral, columns.values(at)))]
    # Settings that number both the image and the label have said what the table is for.
    is_decided = columns.roles.keys() & {"xmin", "x"} or columns.given.keys() >= {"image", "label"}
    if len(numeric) == 4 and len(spare) == 5 - ("label" in columns.roles) and not is_decided:
        raise TableError(
            "has no header to say whether its boxes are corners or sizes. Add one, or number the columns, as in "
            f"columns = {{ {', '.join(f'{role} = {at + 1}' for role, at in zip(_CORNERS, numeric, strict=True))} }}"
        )
    if "label" not in (*columns.roles, *columns.given) and len(spare) == 1:
        columns.roles["label"] = spare[0]


def _box(columns: Columns) -> tuple[str, ...]:
    """Returns the roles that make up a box."""
    roles = columns.roles
    if roles.keys() & {"x", "xmin"} and not roles.keys() & {"xmax", "w", "h", "bbox"}:
        for side, size in (("w", "width"), ("h", "height")):  # the box's size, then, and not the image's
            if size in roles and size not in columns.given and columns.folded[roles[size]] == size:
                roles[side] = roles.pop(size)
            elif (beside := columns.named(size)) in columns.free():  # there is an image_width too
                roles[side] = beside
    forms = [form for form in _BOX_FORMS if all(role in roles for role in form)]
    if forms:
        return max(forms, key=lambda form: sum(role in columns.given for role in form))
    if _CENTRES.intersection(columns.folded):
        raise TableError("gives the centres of boxes. Give xmin, ymin, xmax and ymax, or use the yolo format")
    if begun := [
        form for form in _BOX_FORMS if any(r in columns.given or (r in roles and r in _CORNERS) for r in form)
    ]:
        missing = min(([role for role in form if role not in roles] for form in begun), key=len)
        if len(missing) < 3 or columns.given.keys() & {*begun[0]}:
            raise TableError(
                f"has boxes without {some(missing)}. Name the column in columns = {{ {missing[0]} = ... }}"
            )
    return ()


# Whether a column holds classes, or else splits, captions, ids, times or other values


def why_not_classes(values: Sequence[str], heading: str | None) -> str:
    """Returns what a column holds in place of classes, or "". `heading` is None if it is a usual one for classes."""
    seldom_repeat = len(set(values)) > 0.9 * len(values)
    if mostly(_JSON.fullmatch, values):
        return "JSON text"
    if heading is not None and are_times(values, heading):
        return "dates or times"
    if mostly(is_numeral, values) and any(map(_FRACTION.fullmatch, values)):
        return "fractions"
    if mostly(_NUMBERS.fullmatch, values):
        return "lists of numbers"
    if mostly(lambda value: "://" in value, values):
        return "URLs"
    if _are_captions(values, heading, seldom_repeat):
        return "captions"
    if len(values) > (_HANDFUL if heading else _FEW - 1) and counts_up(values):
        return ROW_NUMBERS
    if heading is None:
        return ""
    if _ID_HEADING.search(heading) and not is_class_heading(heading):
        return "ids"
    if _COUNTER_HEADING.fullmatch(folded(heading)) and mostly(is_numeral, values):  # each clip may count anew
        return ROW_NUMBERS
    if _MEASURE_HEADING.search(heading) and mostly(is_numeral, values):
        return "measurements"
    if _ORIGIN_HEADING.fullmatch(folded(heading)):
        return "notes about the images"
    # Row numbers are all different too, once rows have been removed or shuffled.
    may_number_rows = len(values) > _HANDFUL and all(map(str.isdecimal, values)) and not is_class_heading(heading)
    return ALL_DIFFERENT if seldom_repeat and (len(values) >= _FEW or may_number_rows) else ""


def is_class_heading(heading: str) -> bool:
    return bool(_CLASS_HEADING.search(folded(heading)))


def are_times(values: Sequence[str], heading: str) -> bool:
    if _TIME_HEADING.search(folded(heading)) and mostly(lambda value: value[:1].isdigit(), values):
        return True
    return mostly(_TIME.fullmatch, values)


def counts_up(values: Sequence[str]) -> bool:
    are_numbers = all(value.isdecimal() and len(value) < 19 for value in values)
    return are_numbers and all(after == before + 1 for before, after in pairwise(map(int, values)))


def split_word(cell: str) -> str | None:
    """Returns the word by which a cell names a split: "train" for Training, and "test" for PublicTest."""
    return match[1] if (match := _SPLIT.fullmatch(folded(cell))) else None


def are_splits(values: Collection[str]) -> bool:
    """Whether a column's distinct values name splits. A lone train or valid among other words is a class."""
    words = [word for value in values if (word := split_word(value))]
    are_enough = len(words) == len(values) or len(words) >= max(2, len(values) / 2)
    return are_enough and any(word != "valid" for word in words)


def flagged_split(heading: str) -> str | None:
    """Returns the split that a column of yes and no would mark under a heading such as is_valid."""
    return match[1] if (match := _FLAG_HEADING.fullmatch(folded(heading))) and match[0] != "valid" else None


def _are_captions(values: Sequence[str], heading: str | None, seldom_repeat: bool) -> bool:
    is_prose = heading is not None and _PROSE_HEADING.search(heading)
    if heading is not None and "caption" in heading.lower():
        return True
    if is_prose and seldom_repeat:
        return mostly(lambda value: count_words(value) > 1.5, values)
    may_be_names = not (is_prose or seldom_repeat)
    if may_be_names and (heading is None or not mostly(lambda value: value.endswith(_FULL_STOPS), values)):
        return False
    return mostly(lambda value: count_words(value) > 3, values)


def count_words(text: str) -> float:
    unspaced = 0 if text.isascii() else sum(len(each.findall(text)) / size for each, size in _UNSPACED.items())
    return max(len(text.split()), unspaced)
