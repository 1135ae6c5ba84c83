"""Says which column of a table plays which role: as the settings say, else by its name, else by what it holds."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

from tfbuild.model.names import SPLIT_FOLDERS
from tfbuild.parsing.numerals import is_numeral
from tfbuild.parsing.tables import Row, Table, TableError, folded, names_an_image
from tfbuild.sources.table.column_values import why_not_classes
from tfbuild.sources.table.label_cells import is_yes_or_no
from tfbuild.text import some

# Folded. Of the groups between "|", an earlier one beats a later one; two names of one group are ambiguous.
_USUAL = {
    "image": "filepath filepaths imagepath imgpath path paths relativepath | filename filenames file fname | image "
    "images img imagename imgname imagefile imagefilename photo picture | imageid imgid fileid | id | name | frame",
    "label": "objectscategory | objectslabel objectsclass | objectscategoryid | label labels class classes classname "
    "category categoryname labelname | classid categoryid labelid classindex classidx target | name tag type",
    "split": "split | subset partition | set dataset usage",
    "xmin": "xmin minx x1 left xtl",
    "ymin": "ymin miny y1 top ytl",
    "xmax": "xmax maxx x2 right xbr",
    "ymax": "ymax maxy y2 bottom ybr",
    "x": "x bboxx boxx",
    "y": "y bboxy boxy",
    "w": "bboxwidth bboxw boxwidth boxw | w",
    "h": "bboxheight bboxh boxheight boxh | h",
    "bbox": "objectsbbox | bbox box boundingbox",
    "width": "imagewidth imgwidth | width",
    "height": "imageheight imgheight | height",
    "difficult": "difficult objectsdifficult",
    "is_crowd": "iscrowd objectsiscrowd",
}
_GROUPS = {role: [group.split() for group in names.split("|")] for role, names in _USUAL.items()}
_CENTRES = {"xcenter", "xcentre", "centerx", "centrex", "cx", "xc"}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BOX_FORMS = (_CORNERS, ("x", "y", "w", "h"), ("xmin", "ymin", "w", "h"), ("bbox",))
_BELOW_TWO = re.compile(r"[-+]?(?:[01]?(?:[.,]\d*)?|\d[.,\d]*[eE]-\d+)")
_COUNTERS = ("", "unnamed0", "index", "idx", "id", "no")
_PLAIN_LABELS = {name for group in _GROUPS["label"][:-2] for name in group}  # never the name of a class
_LISTS_OF_LABELS = ("tags", "categories", "genres", "attributeids", "labelids", "findinglabels")
# For the layouts whose answer is no class: its role, and its headings in order of rank. They may end in a number.
_ANSWERS = {
    "regression": ("target", "target targets | label labels y value"),
    "caption": ("caption", "caption captions | text sentence sentences comment description prompt"),
}
LIST_ROLES = ("label", "target", "caption")  # these may have several columns
ROLES = (*_USUAL, "target", "caption")

Name = str | int  # a column's heading, or its number from 1
Given = Mapping[str, Name | Sequence[Name]]


class Columns:
    """The column of each role. `reserved` are the headings that `[features]` reads. Raises TableError.

    `answers` are the columns of the targets, of the captions, or of the classes if each has one.
    """

    def __init__(
        self,
        table: Table,
        given: Given,
        reserved: Iterable[str],
        labelled: bool,
        *,
        layout: str = "classification",
        separator: str | None = None,
    ) -> None:
        self._table, self._as_given = table, given
        self.headings = table.header.cells if table.header else [""] * table.width
        self._folded = [folded(heading) for heading in self.headings]
        self._reserved = {folded(name) for name in reserved}
        self.roles: dict[str, int] = {}
        self.answers: list[int] = []
        self.box: tuple[str, ...] = ()
        self._assign_given(layout)
        marked = self.yes_or_no() if layout == "multilabel" else []  # a class may be called "photo" or "set"
        if "image" not in self.roles:
            self.roles["image"] = self._image([at for at in self._free() if at not in marked])
        if "split" not in self.roles and (split := self._usual("split")) is not None and split not in marked:
            self.roles["split"] = split
        if not labelled:
            self.answers = []
        elif layout in _ANSWERS:
            self.answers = self.answers or self._find_answers(*_ANSWERS[layout])
        elif not self.answers and layout == "multilabel":
            self._find_labels(separator)
        elif not self.answers:
            self._find_class_and_box()

    def _assign_given(self, layout: str) -> None:
        wanted = _ANSWERS[layout][0] if layout in _ANSWERS else "label"
        for role, names in self._as_given.items():
            if role in LIST_ROLES and role != wanted:
                needed = next((name for name, answer in _ANSWERS.items() if answer[0] == role), "classification")
                raise TableError(
                    f'has a {role} in columns, which the {layout} layout cannot hold. Set layout = "{needed}"'
                )
            if not isinstance(names, str | int):
                self.answers = [self._given(role, name) for name in names]
            elif role in ("target", "caption"):
                self.answers = [self._given(role, names)]
            else:
                self.roles[role] = self._given(role, names)
        if wanted == "label" and not all(self.headings[at] for at in self.answers):
            raise TableError("has no heading to name the class of each column in label. Add a header")

    def _find_class_and_box(self) -> None:
        """Takes the columns for one-hot classes only if they are nothing but 0 and 1, and give no label or box."""
        roles, marked = dict(self.roles), self.yes_or_no()
        has_roles = roles.keys() - {"image", "split"} or _PLAIN_LABELS.intersection(self._folded)
        may_be_one_hot = len(marked) > 1 and {*self._spare()} <= {*marked} and not has_roles
        try:
            self._find_usual_roles()
        except TableError:
            if not may_be_one_hot:
                raise
        else:
            if not (may_be_one_hot and self.box == ("bbox",)):
                return
        self.roles, self.answers, self.box = roles, marked, ()

    def _find_usual_roles(self) -> None:
        for role in _USUAL:
            if role not in self.roles and (found := self._usual(role)) is not None:
                self.roles[role] = found
        if not self._table.header:
            self._by_position(self._as_given)
        self.box = self._box(self._as_given)
        if not self.box and "label" not in self.roles and self._table.sample:
            self.roles["label"] = self._only(self._spare(), "label")

    def _find_labels(self, separator: str | None) -> None:
        if "label" in self.roles or not self._table.sample:
            return
        self._split_by_position()
        marked = self.yes_or_no() if separator is None else []
        plain = [at for at in self._free() if self._folded[at] in (*_PLAIN_LABELS, *_LISTS_OF_LABELS)]
        others = [at for at in self._free() if at not in marked]
        if plain:
            self.roles["label"] = self._only(plain, "label")
        elif others and (usual := self._usual("label", others)) is not None:
            self.roles["label"] = self._only([usual, *marked] if len(marked) > 1 else [usual], "label")
        elif len(marked) > 1 or (marked and not any(map(self.may_hold_words, others))):
            self.answers = marked
        else:
            self.roles["label"] = self._only(self._spare(), "label")

    def _find_answers(self, role: str, usual: str) -> list[int]:
        self._split_by_position()
        fitting = self.numeric() if role == "target" else [at for at in self._spare() if at not in self.numeric()]
        for rank, group in enumerate(usual.split("|")):
            stems = {at: self._folded[at].rstrip("0123456789") for at in (fitting if rank else self._free())}
            fits = [at for at, stem in stems.items() if stem in group.split()]
            if len({stems[at] for at in fits}) == 1 and not (stems[fits[0]] == "y" and len(fitting) > len(fits)):
                return sorted(fits, key=lambda at: (len(self._folded[at]), self._folded[at]))
        return [self._only(fitting or self._spare(), role)] if self._table.sample else []

    def yes_or_no(self) -> list[int]:
        """Returns the headed columns with no role that hold 0 and 1. A slip in one is a bad row, and not a new role."""
        free = [at for at in self._free() if self._folded[at] not in self._reserved and self.headings[at]]
        cells = {at: self._values(at) for at in free}
        if 0 in free and self._folded[0] in _COUNTERS and _counts_up(cells[0]):
            free.remove(0)
        marked = [at for at in free if _are_yes_or_no(cells[at])]
        if any(len(cells[at]) < len(self._table.sample) / 2 for at in marked):  # a blank is no, so some may be empty
            return [at for at in free if at in marked or not cells[at]]
        return marked

    def numeric(self) -> list[int]:
        """Returns the columns with no role that hold numbers, except ids."""
        spare = (at for at in self._spare() if not re.search(r"(?i:\bid|_id)$|[a-z]I[dD]$", self.headings[at]))
        return [at for at in spare if 2 * sum(map(is_numeral, self._values(at))) > len(self._values(at))]

    def passed_over(self) -> list[int]:
        """Returns the columns that may be classes, but are not read as such."""
        is_listed = "label" in self._as_given or "label" in self.roles
        return self.yes_or_no() if is_listed else self._spare()

    def unused(self) -> list[int]:
        """Returns the columns that have values, but no role."""
        return [at for at in self._spare() if self._values(at)]

    def may_hold_words(self, column: int) -> bool:
        """Whether a column may hold the names of classes."""
        has_words = any(not (is_numeral(cell) or is_yes_or_no(cell)) for cell in self._values(column))
        return has_words and column in self._spare() and self._may_hold_classes(column)

    @property
    def has_box_headings(self) -> bool:
        roles = {role for role, groups in _GROUPS.items() for group in groups if {*group} & {*self._folded}}
        is_sized = roles >= {"x", "y", "width", "height"} or bool(_CENTRES.intersection(self._folded))
        return is_sized or any(roles.issuperset(form) for form in _BOX_FORMS[:-1])

    @property
    def is_from_open_images(self) -> bool:
        return {"imageid", "labelname", "confidence"} <= {*self._folded}

    @property
    def is_from_hugging_face(self) -> bool:
        return self.heading("image") == "file_name"

    def take_groups_for_crowds(self) -> None:
        """Open Images calls a crowd a group."""
        if (group := self.named("IsGroupOf")) is not None:
            self.roles.setdefault("is_crowd", group)

    def box_cells(self, row: Row) -> list[str]:
        cells = [row.cell(self.roles[role]) for role in self.box]
        return re.findall(r'[^\s,;"]+', cells[0].strip("[]() ")) if len(cells) == 1 else cells

    def are_fractions(self, rows: list[Row]) -> bool:
        """Whether the boxes of these rows seem to be in 0..1. A few may reach outside their image."""
        cells = [cell for row in rows for cell in self.box_cells(row) if is_numeral(cell)]
        small = [cell for cell in cells if _BELOW_TWO.fullmatch(cell)]
        return len(small) > 0.9 * len(cells) and any(re.search(r"[.,]\d*[1-9]", cell) for cell in small)

    def name_of(self, column: int) -> Name:
        """Returns how the `columns` setting names a column."""
        return self.headings[column] or column + 1

    def heading(self, role: str) -> str:
        return self.headings[self.roles[role]] or role

    def named(self, name: str) -> int | None:
        exact = [at for at, heading in enumerate(self.headings) if heading == name]
        fits = exact or [at for at, heading in enumerate(self._folded) if heading and heading == folded(name)]
        if len(fits) > 1:
            raise TableError(f'has {len(fits)} columns headed "{name}". Rename or remove all but one')
        return fits[0] if fits else None

    def listed(self, columns: Iterable[int] = ()) -> str:
        return some([self.headings[at] or f"column {at + 1}" for at in columns or range(len(self.headings))], 12)

    def _given(self, role: str, name: str | int) -> int:
        column = self.named(name) if isinstance(name, str) else name - 1
        if column is None or (column >= len(self.headings) and self._table.sample):
            raise TableError(f"has no column {name!r} for the {role}. Set columns to one of: {self.listed()}")
        self.headings += [""] * (column + 1 - len(self.headings))
        return column

    def _values(self, column: int) -> list[str]:
        return [cell for row in self._table.sample if (cell := row.cell(column))]

    def _free(self) -> list[int]:
        return [at for at in range(len(self._folded)) if at not in self.roles.values() and at not in self.answers]

    def _holds_images(self, column: int) -> bool:
        values = self._values(column)
        return 2 * sum(names_an_image(cell) and "://" not in cell for cell in values) > len(values)

    def _spare(self) -> list[int]:
        """Returns the columns that may hold a class."""
        spare = [at for at in self._free() if self._folded[at] not in self._reserved and not self._holds_images(at)]
        if self._table.header:
            return [at for at in spare if self._folded[at] not in _COUNTERS]
        spare = [at for at in spare if self._values(at)]
        return spare[1:] if len(spare) > 1 and spare[0] == 0 and _counts_up(self._values(0)) else spare

    def _only(self, columns: list[int], role: str) -> int:
        if len(columns) == 1:
            return columns[0]
        if columns:
            problem = f"has several columns that could be the {role} ({self.listed(columns)})"
        else:
            problem = f"has no column for the {role} (it has: {self.listed()})"
        fitting = [at for at in columns if role != "label" or self._may_hold_classes(at)]
        if role == "label" and columns and not fitting:
            raise TableError(
                f"{problem}, but none looks like classes. If one holds them, name it in columns; "
                "otherwise add one, or set labelled = false"
            )
        example: Name | list[Name] = self.name_of(fitting[0]) if fitting else "..."
        several = self.yes_or_no() if role == "label" else fitting
        if role in LIST_ROLES and len(several) > 1:
            example = [self.name_of(at) for at in several]
        settings = {**self._as_given, role: example}
        pairs = (f"{key} = {json.dumps(name, ensure_ascii=False)}" for key, name in settings.items())
        other_way = ", or set labelled = false" if role in LIST_ROLES and not columns else ""
        if role == "label" and any(self._folded[at].startswith("caption") for at in columns):
            other_way = ', or set layout = "caption"'
        raise TableError(f"{problem}. Name it, as in columns = {{ {', '.join(pairs)} }}{other_way}")

    def _may_hold_classes(self, column: int) -> bool:
        values = self._values(column)
        if not values or why_not_classes(values, self.headings[column]):
            return False
        if not all(map(is_numeral, values)):
            return True
        # Numbers may as well be coordinates or the ids of other things.
        return bool(self._table.header) and not self._folded[column].endswith(("id", "annotator"))

    def _usual(self, role: str, among: Iterable[int] = ()) -> int | None:
        for rank, group in enumerate(_GROUPS[role]):
            fits = [at for at in among or self._free() if self._folded[at] in group]
            if role == "split" and rank:  # "set" has other meanings
                fits = [at for at in fits if any(cell.lower() in SPLIT_FOLDERS for cell in self._values(at))]
            if fits:
                return self._only(fits, role)
        return None

    def _image(self, likely: list[int]) -> int:
        holding = [at for at in self._free() if self._holds_images(at)]
        if (usual := self._usual("image", holding or likely)) is not None:
            return usual
        if holding or self._table.header:
            return self._only(holding, "image")
        return next((at for at in self._free() if self._values(at)), 0)

    def _split_by_position(self) -> None:
        for at in () if self._table.header else self._spare():
            if len(self._spare()) > 1 and all(cell.lower() in SPLIT_FOLDERS for cell in self._values(at)):
                self.roles.setdefault("split", at)

    def _by_position(self, given: Given) -> None:
        """Finds the split and the label in a table with no header. Four unnamed columns of numbers are refused."""
        self._split_by_position()
        spare = self._spare()
        numeric = [at for at in spare if all(map(is_numeral, self._values(at)))]
        # Settings that number both the image and the label have said what the table is for.
        is_decided = self.roles.keys() & {"xmin", "x"} or given.keys() >= {"image", "label"}
        if len(numeric) == 4 and len(spare) == 5 - ("label" in self.roles) and not is_decided:
            raise TableError(
                "has no header to say whether its boxes are corners or sizes. Add one, or number the columns, as in "
                f"columns = {{ {', '.join(f'{role} = {at + 1}' for role, at in zip(_CORNERS, numeric, strict=True))} }}"
            )
        if "label" not in self.roles and len(spare) == 1:
            self.roles["label"] = spare[0]

    def _box(self, given: Given) -> tuple[str, ...]:
        """Returns the roles that make up a box."""
        roles = self.roles
        if roles.keys() & {"x", "xmin"} and not roles.keys() & {"xmax", "w", "h", "bbox"}:
            for side, size in (("w", "width"), ("h", "height")):  # the box's size, then, and not the image's
                if size in roles and size not in given and self._folded[roles[size]] == size:
                    roles[side] = roles.pop(size)
        forms = [form for form in _BOX_FORMS if all(role in roles for role in form)]
        if forms:
            return max(forms, key=lambda form: sum(role in given for role in form))
        if _CENTRES.intersection(self._folded):
            raise TableError("gives the centres of boxes. Give xmin, ymin, xmax and ymax, or use the yolo format")
        if begun := [form for form in _BOX_FORMS if any(r in given or (r in roles and r in _CORNERS) for r in form)]:
            missing = min(([role for role in form if role not in roles] for form in begun), key=len)
            if len(missing) < 3 or given.keys() & {*begun[0]}:
                raise TableError(
                    f"has boxes without {some(missing)}. Name the column in columns = {{ {missing[0]} = ... }}"
                )
        return ()


def known_headings(given: Given, layout: str = "classification") -> set[str]:
    usual = {name for groups in _GROUPS.values() for group in groups for name in group}
    if layout in _ANSWERS:
        usual.update(_ANSWERS[layout][1].replace("|", "").split())
    elif layout == "multilabel":
        usual.update(_LISTS_OF_LABELS)
    names = (name for each in given.values() for name in ([each] if isinstance(each, str | int) else each))
    return usual | {folded(name) for name in names if isinstance(name, str)}


def _are_yes_or_no(cells: list[str]) -> bool:
    others = [cell for cell in cells if not is_yes_or_no(cell)]
    return 2 * len(others) <= len(cells) and len({*others}) < 3 and len(others) < len(cells)


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(number) for number in range(first, first + len(cells))] for first in (0, 1))
