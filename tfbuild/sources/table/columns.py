"""Says which column of a table plays which role: as the settings say, else by its name, else by what it holds."""

import json
from collections.abc import Iterable, Mapping

from tfbuild.model.names import SPLIT_FOLDERS
from tfbuild.parsing.numerals import is_numeral
from tfbuild.parsing.tables import Table, TableError, folded, names_an_image
from tfbuild.sources.table.column_values import why_not_classes
from tfbuild.text import some

# Folded. Of the groups between "|", an earlier one beats a later one; two names of one group are ambiguous.
_USUAL = {
    "image": "filepath filepaths imagepath imgpath path paths relativepath | filename filenames file fname | image "
    "images img imagename imgname imagefile imagefilename photo picture | imageid imgid fileid | id | name | frame",
    "label": "label labels class classes classname category categoryname labelname "
    "| classid categoryid labelid classindex classidx target | name tag type",
    "split": "split | subset partition | set dataset usage",
    "xmin": "xmin minx x1 left xtl",
    "ymin": "ymin miny y1 top ytl",
    "xmax": "xmax maxx x2 right xbr",
    "ymax": "ymax maxy y2 bottom ybr",
    "x": "x bboxx boxx",
    "y": "y bboxy boxy",
    "w": "bboxwidth bboxw boxwidth boxw | w",
    "h": "bboxheight bboxh boxheight boxh | h",
    "bbox": "bbox box boundingbox",
    "width": "imagewidth imgwidth | width",
    "height": "imageheight imgheight | height",
    "difficult": "difficult",
    "is_crowd": "iscrowd",
}
_GROUPS = {role: [group.split() for group in names.split("|")] for role, names in _USUAL.items()}
_CENTRES = {"xcenter", "xcentre", "centerx", "centrex", "cx", "xc"}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BOX_FORMS = (_CORNERS, ("x", "y", "w", "h"), ("xmin", "ymin", "w", "h"), ("bbox",))
_YES_OR_NO = {"0", "1", "0.0", "1.0"}
ROLES = tuple(_USUAL)

Given = Mapping[str, str | int]  # a role's heading, or its column's number from 1


class Columns:
    """The column of each role. `reserved` are the headings that `[features]` reads. Raises TableError."""

    def __init__(self, table: Table, given: Given, reserved: Iterable[str], labelled: bool) -> None:
        self._table, self._as_given = table, given
        self.headings = table.header.cells if table.header else [""] * table.width
        self._folded = [folded(heading) for heading in self.headings]
        self._reserved = {folded(name) for name in reserved}
        self.roles = {role: self._given(role, name) for role, name in given.items()}
        if "image" not in self.roles:
            self.roles["image"] = self._image()
        for role in ROLES:
            if role not in self.roles and (labelled or role == "split") and (found := self._usual(role)) is not None:
                self.roles[role] = found
        if labelled and not table.header:
            self._by_position(given)
        self.box = self._box(given) if labelled else ()
        if labelled and not self.box and "label" not in self.roles and table.sample:
            self.roles["label"] = self._only(self._spare(), "label")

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
        return [at for at in range(len(self._folded)) if at not in self.roles.values()]

    def _holds_images(self, column: int) -> bool:
        values = self._values(column)
        return 2 * sum(names_an_image(cell) and "://" not in cell for cell in values) > len(values)

    def _spare(self) -> list[int]:
        """Returns the columns that may hold a class."""
        spare = [at for at in self._free() if self._folded[at] not in self._reserved and not self._holds_images(at)]
        if self._table.header:
            return [at for at in spare if self._folded[at] not in ("", "unnamed0", "index", "idx", "id", "no")]
        spare = [at for at in spare if self._values(at)]
        return spare[1:] if len(spare) > 1 and spare[0] == 0 and _counts_up(self._values(0)) else spare

    def _only(self, columns: list[int], role: str) -> int:
        if len(columns) == 1:
            return columns[0]
        if columns:
            problem = f"has several columns that could be the {role} ({self.listed(columns)})"
        else:
            problem = f"has no column for the {role} (it has: {self.listed()})"
        if role == "label" and len(columns) > 1 and all({*self._values(at)} <= _YES_OR_NO for at in columns):
            raise TableError(
                f"{problem}. It seems to have a column of 0 and 1 for each class, which tfbuild does not read. "
                'Add a column headed "label" with the class of each image'
            )
        fitting = [at for at in columns if role != "label" or self._may_hold_classes(at)]
        if role == "label" and columns and not fitting:
            raise TableError(
                f"{problem}, but none looks like classes. If one holds them, name it in columns; "
                "otherwise add one, or set labelled = false"
            )
        example: str | int = (self.headings[fitting[0]] or fitting[0] + 1) if fitting else "..."
        settings = {**self._as_given, role: example}
        pairs = (f"{key} = {json.dumps(name, ensure_ascii=False)}" for key, name in settings.items())
        unlabelled = ", or set labelled = false" if role == "label" and not columns else ""
        raise TableError(f"{problem}. Name it, as in columns = {{ {', '.join(pairs)} }}{unlabelled}")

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

    def _image(self) -> int:
        holding = [at for at in self._free() if self._holds_images(at)]
        if (usual := self._usual("image", holding)) is not None:
            return usual
        if holding or self._table.header:
            return self._only(holding, "image")
        return next((at for at in self._free() if self._values(at)), 0)

    def _by_position(self, given: Given) -> None:
        """Finds the split and the label in a table with no header. Four unnamed columns of numbers are refused."""
        for at in self._spare():
            if len(self._spare()) > 1 and all(cell.lower() in SPLIT_FOLDERS for cell in self._values(at)):
                self.roles.setdefault("split", at)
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


def known_headings(given: Given) -> set[str]:
    usual = {name for groups in _GROUPS.values() for group in groups for name in group}
    return usual | {folded(name) for name in given.values() if isinstance(name, str)}


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(number) for number in range(first, first + len(cells))] for first in (0, 1))
