"""The usual headings of a table's columns, by role. They also tell the header of a split list from its names."""

import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tfbuild.parsing.tables import folded
from tfbuild.text import nfc

_PLAIN_SPLITS = ("train", "val", "valid", "validation", "test")  # any other keeps its spelling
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
    "width": "imagewidth imgwidth imagew imgw | width",
    "height": "imageheight imgheight imageh imgh | height",
    "difficult": "difficult objectsdifficult",
    "is_crowd": "iscrowd objectsiscrowd",
}
GROUPS = {role: [group.split() for group in names.split("|")] for role, names in _USUAL.items()}
LISTS_OF_LABELS = ("tags", "categories", "genres", "attributeids", "labelids", "findinglabels")
# For the layouts whose answer is no class: its role, and its headings in order of rank. They may end in a number.
ANSWERS = {
    "regression": ("target", "target targets | label labels y value"),
    "caption": ("caption", "caption captions | text sentence sentences comment description prompt"),
}
PLAIN_ROLES = ("key", "file", "label", "split")  # all that the plain layout has
ROLES = (*_USUAL, "target", "caption", "key", "file")

Name = str | int  # a column's heading, or its number from 1
Given = Mapping[str, Name | Sequence[Name]]


def known_headings(given: Given, layout: str = "classification") -> set[str]:
    usual = {name for groups in GROUPS.values() for group in groups for name in group}
    if layout in ANSWERS:
        usual.update(ANSWERS[layout][1].replace("|", "").split())
    elif layout.endswith("multilabel"):
        usual.update(LISTS_OF_LABELS)
    names = (name for each in given.values() for name in ([each] if isinstance(each, str | int) else each))
    return usual | {folded(name) for name in names if isinstance(name, str)}


@lru_cache
def split_in_cell(cell: str) -> str:
    """Returns the split that a cell names. `Train` and `train.` are both train."""
    usual = folded(unicodedata.normalize("NFKC", cell))
    return usual if usual in _PLAIN_SPLITS else nfc(cell)
