"""Tables of several labels, numbers, captions, and boxes in 0..1."""

import shutil

import pytest
from support import mentions, picture

from tfbuild.parsing.tables import SAMPLE_ROWS


@pytest.fixture
def table(repo):
    """Writes t.csv, beside a.jpg, b.jpg and c.jpg, and its settings."""
    for name in "abc":
        repo.write(f"{name}.jpg", picture(name))

    def write(layout, text, settings=""):
        repo.write("t.csv", text)
        source = f'[[source]]\nformat = "table"\npath = "t.csv"\n{settings}\n'
        repo.configure(f'layout = "{layout}"\n{source}[shards]\nrecords = 1\n')
        return repo

    return write


def column(repo, key):
    repo.build()
    found = (record.get(key, []) for _, record in sorted(repo.by_key().items()))
    return [[value.decode() if isinstance(value, bytes) else value for value in values] for values in found]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("image,tags\na.jpg,top | box|top\nb.jpg,top\nc.jpg,\n", 'separator = "|"'),
        ("image,kinds\na.jpg,top  box\nb.jpg,top\nc.jpg,\n", 'separator = " "'),
        ("image,labels\na.jpg,\"['top', 'box']\"\nb.jpg,['top']\nc.jpg,[]\n", 'separator = ","'),
        ("image,label\na.jpg,top\nb.jpg,top\nc.jpg,\na.jpg,box\n", ""),
        ("image,top,box\na.jpg,1,1\nb.jpg,1,0\nc.jpg,0,0\n", ""),
        (",box,id,top\n0,TRUE,a,1.0\n1,FALSE,b,1.0\n2,FALSE,c,0.0\n", ""),
        ("image,top,box\na.jpg,1,1\nb.jpg,1,\nc.jpg,-1,-1\n", ""),
        ("image,box,top,label\na.jpg,1,1,x\nb.jpg,0,1,y\nc.jpg,0,0,z\n", 'columns = { label = ["top", "box"] }'),
    ],
)
def test_several_labels(table, text, settings):
    repo = table("multilabel", text, settings)
    assert column(repo, "class/text") == [["box", "top"], ["top"], []]
    assert repo.labels() == {"box": 0, "top": 1}


def test_a_blank_column_of_labels_gets_a_warning(table):
    assert "no example has a class" in table("multilabel", "image,labels\na.jpg,\nb.jpg,\n").ok("build")
    assert "warning" not in table("multilabel", "image,labels\na.jpg,\nb.jpg,\nc.jpg,\n", "labelled = false").ok(
        "build"
    )
    assert "warning" not in table("multilabel", "image,labels\na.jpg,top\nb.jpg,\nc.jpg,\n").ok("build")


def test_listed_ids(table):
    repo = table("multilabel", "image,label\na.jpg,16 0\nb.jpg,7\n", 'separator = " "')
    assert column(repo, "class/label") == [[0, 16], [7]]


def test_lists_need_a_separator(table):
    text = "image,label\na.jpg,rust scab\nb.jpg,rust\nc.jpg,scab\n"
    assert 'separator = " "' in table("multilabel", text).fails("build")
    assert column(table("multilabel", text, 'separator = ""'), "class/text")[0] == ["rust scab"]


def test_an_unlisted_class_is_named(table):
    repo = table("multilabel", "image,cat,dog,owl\na.jpg,1,0,1\n", 'columns = { label = ["cat", "dog"] }')
    assert column(repo, "class/text") == [["cat"]]
    assert mentions(repo.said, "t.csv", "0 and 1", "owl")
    repo = table("multilabel", "image,cat,dog,owl\na.jpg,1.0e+00,0.0e+00,x\n")
    assert column(repo, "class/text") == [["cat"]]
    assert mentions(repo.said, "t.csv", "1 column", "owl")


def test_an_unlisted_class_that_starts_with_blanks_is_named(table):
    text = "image,cat,dog,owl\n" + "a.jpg,1,0,\n" * SAMPLE_ROWS
    settings = 'columns = { label = ["cat", "dog"] }\non_duplicate = "last"'
    assert "owl" not in table("multilabel", text, settings).ok("build")
    assert mentions(table("multilabel", text + "b.jpg,0,1,1\n", settings).ok("build"), "t.csv", "0 and 1", "owl")


@pytest.mark.parametrize("cells", ["1,0,2", "1,0,-1", "1,,0", ",,", "1,0,x"])
def test_an_unclear_mark_is_bad(table, cells):
    repo = table("multilabel", f"image,cat,dog,owl\na.jpg,1,0,0\nb.jpg,{cells}\nc.jpg,0,0,1\n")
    assert mentions(repo.fails("build"), "line 3", "b.jpg", "Write 1")


@pytest.mark.parametrize("header", ["box,cup,mug", "bottom,top,shoe", "no,maybe,yes"])
def test_one_hot_columns_with_the_headings_of_other_roles(table, header):
    repo = table("classification", f"filename,{header}\na.jpg,1,0,0\nb.jpg,0,1,0\nc.jpg,0,0,1\n")
    assert column(repo, "class/text") == [[name] for name in header.split(",")]


def test_one_hot_columns(table):
    repo = table("classification", "filename, dog, cat\na.jpg, 1, 0\nb.jpg, 0, 1\n")
    assert column(repo, "class/label") == [[1], [0]]
    repo.write("t.csv", "filename, dog, cat\na.jpg, 1, 1\nb.jpg, 0, 0\n")
    said = repo.fails("build")
    assert mentions(said, "a.jpg", "multilabel")
    assert mentions(said, "b.jpg", "no class")


@pytest.mark.parametrize(
    ("text", "settings", "wanted"),
    [
        ("image,width,target\na.jpg,9,0\nb.jpg,9,-1.5\n", "", [[0], [-1.5]]),
        ("Bild;Gewicht;Notiz\na.jpg;1.234,5;gut\nb.jpg;2,25;\n", "", [[1234.5], [2.25]]),
        ("a.jpg 0.5\nb.jpg 3\n", "", [[0.5], [3]]),
        ("image,target_10,target_2\na.jpg,1,2\n", "", [[2, 1]]),
        ("image,x,y\na.jpg,1,2\n", 'columns = { target = ["y", "x"] }', [[2, 1]]),
    ],
)
def test_numbers(table, text, settings, wanted):
    assert column(table("regression", text, settings), "target") == wanted


@pytest.mark.parametrize(
    ("layout", "text", "settings", "advice"),
    [
        ("regression", "image,x,y\na.jpg,1,2\n", "", 'columns = { target = ["x", "y"] }'),
        ("regression", "image,target\na.jpg,1\nb.jpg,NaN\n", "", "not a number"),
        ("regression", "image,target\na.jpg,1\nb.jpg,\n", "", "has no target"),
        ("caption", "image,caption\na.jpg,A cat.\nb.jpg,\n", "", "has no caption"),
        ("caption", "image,caption\na.jpg,A cat, asleep.\n", "", "Put quotes around"),
        ("classification", "image,age\na.jpg,1\n", 'columns = { target = "age" }', 'layout = "regression"'),
        ("multilabel", "image,cat,cat\na.jpg,1,0\n", "", '2 columns headed "cat"'),
        ("multilabel", 'image,labels\na.jpg,"[0, 1]"\nb.jpg,"[1, 0]"\n', "", "pairs of 0 and 1"),
        ("multilabel", "image,labels\na.jpg,0 1 1\nb.jpg,0 2\n", 'separator = " "', '"0 1 1" and "0 2"'),
        ("detection", "image,x1,y1,x2,y2\na.jpg,0.1,0.1,0.5,0.5\n", "", 'box_unit = "fraction"'),
    ],
)
def test_what_is_refused(table, layout, text, settings, advice):
    assert advice in table(layout, text, settings).fails("build")


@pytest.mark.parametrize(
    "text",
    [
        'image,caption\na.jpg,"""Stop"" , it says ."\nb.jpg,2 cats on 1 mat\na.jpg,A sign .\n',
        'a.jpg#1\tA sign .\na.jpg#0\t"Stop" , it says .\nb.jpg#0\t2 cats on 1 mat\n',
        'a.jpg#0 "Stop" , it says .\na.jpg#1 A sign .\nb.jpg#0 2 cats on 1 mat\n',
        'image| comment_number| comment\na.jpg| 0| "Stop" , it says .\na.jpg| 1| A sign .\nb.jpg| 0| 2 cats on 1 mat\n',
        'image,caption_2,caption_1\na.jpg,A sign .,"""Stop"" , it says ."\nb.jpg,,2 cats on 1 mat\n',
        "image,captions\na.jpg,\"['\"\"Stop\"\" , it says .', 'A sign .']\"\nb.jpg,['2 cats on 1 mat']\n",
    ],
)
def test_captions(table, text):
    assert column(table("caption", text), "caption") == [['"Stop" , it says .', "A sign ."], ["2 cats on 1 mat"]]


def test_a_caption_with_one_quote_and_a_row_with_no_caption(table):
    repo = table("caption", 'a.jpg#0\t" A sign\nb.jpg#0\tIt says "\nb.jpg#1\t\n')
    assert column(repo, "caption") == [['" A sign'], ['It says "']]
    assert mentions(repo.said, "1 row with no caption", "b.jpg")


@pytest.mark.parametrize(
    ("layout", "text", "old", "new"),
    [
        ("multilabel", "image,label\na.jpg,cat\nb.jpg,dog\nc.jpg,cat\n", "b.jpg,dog", "b.jpg,dog\nb.jpg,cat"),
        ("multilabel", "image,cat,dog\na.jpg,1,0\nb.jpg,0,1\nc.jpg,1,0\n", "0,1", "1,1"),
        ("regression", "image,target\na.jpg,1\nb.jpg,2\nc.jpg,3\n", "2", "2.5"),
        ("caption", "image,caption\na.jpg,One.\nb.jpg,Two.\nc.jpg,Three.\na.jpg,Four.\n", "Four", "Five"),
    ],
)
def test_an_edited_row_rewrites_one_shard(table, layout, text, old, new):
    repo = table(layout, text)
    repo.build()
    repo.write("t.csv", text.replace(old, new))
    assert len(repo.build()) == 1
    warm = repo.by_key()
    shutil.rmtree(repo.out)
    repo.build()
    assert repo.by_key() == warm


def test_a_class_whose_column_starts_with_blanks_is_not_missed(table):
    text = "image,cat,dog,owl\n" + "a.jpg,1,0,\n" * SAMPLE_ROWS + "b.jpg,0,1,1\n"
    assert mentions(table("multilabel", text).fails("build"), "t.csv", "owl", "label = [...]")


def test_decimal_commas_do_not_shift_the_columns(table):
    repo = table("regression", "a.jpg,0,25,12,5\nb.jpg,0,13,1\n", "columns = { target = [2, 3] }")
    assert mentions(repo.fails("build"), "t.csv", "decimal commas", "line 1")
