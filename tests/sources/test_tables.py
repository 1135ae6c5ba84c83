"""The `table` source: spreadsheets as people save them."""

import shutil

import pytest
from support import SKIP, mentions, picture

from tfbuild.model.problems import Reason

TABLE = '[[source]]\nformat = "table"\npath = "t.csv"\n'
CORNERS = "filename,class,xmin,ymin,xmax,ymax\n"


@pytest.fixture
def table(repo):
    """Writes t.csv, beside three images of 200 x 100 pixels, and its settings."""
    for name in ("007.jpg", "sub/b.jpg", "é c.png"):
        repo.write(name, picture(name, size=(200, 100)))

    def write(text, settings="", top=""):
        repo.write("t.csv", text)
        repo.configure(top + TABLE + settings)
        return repo

    return write


def classes(repo):
    repo.build()
    return {key: record["class/text"][0].decode() for key, record in repo.by_key().items()}


def pixels(record):
    edges = zip(*(record[f"object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax")), strict=True)
    return [tuple(round(value * side, 3) for value, side in zip(box, (200, 100) * 2, strict=True)) for box in edges]


CLEAN = "filename,class\n007.jpg,NA\nsub/b.jpg,50\né c.png,big cat\n"
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "excel hint": "sep=|\n" + CLEAN.replace(",", "|"),
    "titles": "Labels\nExported, with care, in March\n,,\n" + CLEAN + ",\n\n",
    "title with a file name": "Made from cover.jpg\n\n" + CLEAN,
    "header spelling": CLEAN.replace("filename,class", " File Name , CLASS "),
    "foreign header": CLEAN.replace("filename,class", "Bild,Tierart"),
    "one other column": CLEAN.replace("filename,class", "id,breed"),
    "index column": ",class,filename\n0,NA,007.jpg\n1,50,sub/b.jpg\n2,big cat,é c.png\n",
    "row names of R": '"filename","class"\n"1","007.jpg","NA"\n"2","sub/b.jpg","50"\n"3","é c.png","big cat"\n',
    "no header": CLEAN.partition("\n")[2],
    "no header, title": "My labels, version 2\n" + CLEAN.partition("\n")[2],
    "no header, index": "0,NA,007.jpg\n1,50,sub/b.jpg\n2,big cat,é c.png\n",
    "path label": "# labels\n007.jpg NA\nsub/b.jpg   50\né c.png big cat\n",
    "path label, header": "file label\n007.jpg NA\nsub/b.jpg 50\né c.png big cat\n",
    "joined files": CLEAN.replace("sub/", "filename,class\nsub/"),
    "notes": 'filename,notes,class\n007.jpg,"two\nlines, ""quoted""",NA\nsub/b.jpg,5" wide,50\né c.png,,big cat\n',
    "paths": 'path, class\n./007.jpg, "NA"\nsub\\b.jpg, 50\ne\u0301 c.png, big cat\n',
    "loose names": 'id,class\n="007",NA\nC:\\Users\\me\\sub\\B.JPG,50\né c.jpeg,big cat\n',
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_classes(table, text):
    assert classes(table(text)) == {"007.jpg": "NA", "sub/b.jpg": "50", "é c.png": "big cat"}


@pytest.mark.parametrize(
    "text",
    [
        CORNERS + "007.jpg,cat,10.5,20,110,70\n",
        "Class;YMax;XMax;YMin;XMin;Image\ncat;70;110;20;10,5;007.jpg\n",
        'file,label,x1,y1,x2,y2\n007.jpg,cat,"10,5",20,1.1e2,70.0\n',
        "image,label,x,y,width,height\n007.jpg,cat,10.5,20,99.5,50\n",
        "image,width,height,label,x,y,w,h\n007.jpg,200,100,cat,10.5,20,99.5,50\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,10.5,20,99.5,50,007.jpg\n",
        'image_id,bbox,class\n007,"[10.5, 20, 99.5, 50]",cat\n',
        "filename class xmin ymin xmax ymax\n007.jpg cat 10.5 20 110 70\n",
    ],
)
def test_every_spelling_of_a_box(table, text):
    repo = table(text)
    repo.build()
    [record] = repo.records()
    assert pixels(record) == [(10.5, 20, 110, 70)]
    assert (record["object/class/text"], record["object/class/label"]) == ([b"cat"], [1])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        (b"PK\3\4\0\0\0\0" + b"x" * 99, "is not text"),
        ("filename,class,label\n007.jpg,cat,3\n", "could be the label (class, label)"),
        ("filename,breed,age\n007.jpg,pug,3\n", 'columns = { label = "breed" }'),
        ("filename\n007.jpg\n", "labelled = false"),
        ('filename,class,note\n007.jpg,cat,"open\nsub/b.jpg,dog,\n', "quote in line 2"),
        ('filename,class,note\n007.jpg,cat,"a\nsub/b.jpg,dog,"b\n', "quote in line 2"),
        ("007.jpg,1,2,30,40,cat\n", "columns = { xmin = 2, ymin = 3, xmax = 4, ymax = 5 }"),
        ("007.jpg 1,2,30,40,0\n", "could be the"),
        ("filename,class,xmin,ymin,xmax\n007.jpg,cat,1,2,3\n", "without ymax"),
        ("filename,class,x_center,y_center,w,h\n007.jpg,cat,50,50,9,9\n", "centres"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(table, text, words):
    repo = table(text)
    said = " ".join(repo.fails("build").split())
    assert words in said and "t.csv" in said
    assert not repo.shards()


@pytest.mark.parametrize(
    ("text", "words", "code"),
    [
        ("filename,class\n007.jpg,cat, big\n", "3 cells ... 2 columns", Reason.BAD_ANNOTATION),
        ("filename,class\n007.jpg,cat\nsub/b.jpg,\n", "line 3 ... datasets/d/sub/b.jpg", Reason.NO_CLASS),
        ("filename,class\n007.jpg,cat\n,dog\n", "names no file", Reason.BAD_ANNOTATION),
        ("filename,class\n007.jpg,cat\ngone.jpg,dog\n", "line 3 ... gone.jpg", Reason.MISSING_FILE),
        ("filename,class\n007.jpg,cat\n./007.jpg,dog\n", 'on_duplicate = "last"', Reason.DUPLICATE_KEY),
        (CORNERS + "007.jpg,cat,1,2,NaN,40\n", 'xmax ... "NaN"', Reason.BAD_ANNOTATION),
        (CORNERS + "007.jpg,cat,1,2,,40\n", "has no xmax", Reason.BAD_ANNOTATION),
        (CORNERS + "007.jpg,cat,,,,\n", "but no box", Reason.BAD_ANNOTATION),
        (CORNERS + "007.jpg,,1,2,30,40\n", "line 2 ... box", Reason.NO_CLASS),
        (CORNERS + "007.jpg,cat,0.1,0.2,0.5,0.6\n", "0..1 values", Reason.INVALID_BOX),
        (CORNERS + '007.jpg,cat,"1,125",2,30,40\n', "decimals or thousands", Reason.BAD_ANNOTATION),
        (CORNERS.replace(",", ";") + "007.jpg;cat;1.125;2;30;40\n", "decimals or thousands", Reason.BAD_ANNOTATION),
        (
            "split," + CORNERS + "train,007.jpg,cat,1,2,30,40\ntest,007.jpg,cat,5,6,30,40\n",
            "different splits",
            Reason.BAD_ANNOTATION,
        ),
    ],
)
def test_a_bad_row_is_named_by_its_line(table, text, words, code):
    repo = table(text)
    assert mentions(repo.fails("build"), "t.csv, line ", words)
    assert list(repo.bad_codes().values()) == [code]
    assert not repo.shards()


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("filename,label\n007.jpg,7\nsub/b.jpg,3\n", {"3": 3, "7": 7}),
        ("007.jpg 7\nsub/b.jpg 3\n", {"3": 3, "7": 7}),
        ("filename,label\n007.jpg,7.0\nsub/b.jpg,3.0\n", {"3": 3, "7": 7}),
        ("filename,class\n007.jpg,7\nsub/b.jpg,3\n", {"3": 0, "7": 1}),
        ("filename,label\n007.jpg,007\nsub/b.jpg,3\n", {"3": 0, "007": 1}),
        ("filename,label\n007.jpg,7\nsub/b.jpg,None\n", {"7": 0, "None": 1}),
        ("filename,label,x,y,w,h\n007.jpg,0,1,1,9,9\n007.jpg,4,1,1,9,9\n", {"0": 1, "4": 5}),
    ],
)
def test_only_a_label_column_of_integers_gives_ids(table, text, ids):
    repo = table(text)
    repo.build()
    assert repo.labels() == ids


def test_ids_name_the_lines_of_a_label_file(table):
    repo = table("007.jpg 1\nsub/b.jpg 0\n", '[labels]\nfile = "names.txt"\n')
    repo.write("names.txt", "cat\ndog\n")
    assert classes(repo) == {"007.jpg": "dog", "sub/b.jpg": "cat"}


def test_columns_are_set_by_heading_or_number(table):
    repo = table("Scan,Mask,Class,Befund\n007.jpg,sub/b.jpg,x,gut\n", 'columns = { image = "scan", label = 4 }\n')
    assert classes(repo) == {"007.jpg": "gut"}
    repo.reconfigure("label = 4", "lable = 4")
    assert 'Did you mean "label"?' in repo.fails("build", status=2)
    table("007.jpg,1,2,30,40,7\n", "columns = { xmin = 2, ymin = 3, xmax = 4, ymax = 5 }\n").build()
    assert [(pixels(record), record["object/class/label"]) for record in repo.records()] == [([(1, 2, 30, 40)], [7])]


def test_a_split_column_is_honoured(table):
    repo = table("filename,class,Split\n007.jpg,cat,Train\nsub/b.jpg,cat,TEST.\né c.png,dog,holdout\n")
    repo.build()
    assert repo.splits() == {"007.jpg": "train", "sub/b.jpg": "test", "é c.png": "holdout"}


def test_the_last_duplicate_can_win(table):
    assert classes(table("file,class\n007.jpg,cat\n007.jpg,dog\n", 'on_duplicate = "last"\n')) == {"007.jpg": "dog"}


@pytest.mark.parametrize("text", ["007.jpg\né c.png\n", "filename\n007.jpg\né c.png\n", "id,label\n007,0\né c,0\n"])
def test_a_table_without_answers(table, text):
    repo = table(text, 'labelled = false\nsplit = "test"\n')
    repo.build()
    assert {key: r["class/label"] for key, r in repo.by_key("test").items()} == {"007.jpg": [-1], "é c.png": [-1]}


def test_features_come_from_columns(table):
    features = (
        '[features]\n"image/weight" = { from = "weight", type = "float", default = 1 }\n'
        '"image/site" = { from = "Site", type = "bytes" }\n'
    )
    repo = table("file;breed;Weight;Site\n007.jpg;pug;1.234,5;007\nsub/b.jpg;pug;;\né c.png;pug;2,125;a\n", features)
    repo.build()
    assert {key: (r["weight"], r["site"]) for key, r in repo.by_key().items()} == {
        "007.jpg": ([1234.5], [b"007"]),
        "sub/b.jpg": ([1], [b""]),
        "é c.png": ([2.125], [b"a"]),
    }
    repo.reconfigure("[features]", '[features]\n"image/sight" = { from = "Sight", type = "bytes" }')
    assert 'no column "Sight"' in repo.fails("build", status=2)


def test_a_feature_under_object_has_a_value_for_each_box(table):
    features = (
        '[features]\n"image/object/score" = { from = "score", type = "float" }\n'
        '"image/day" = { from = "day", type = "int64" }\n'
    )
    rows = "0.5,3,1,007.jpg,dog,50,2,60,40\n0.25,3,0,007.jpg,cat,1,2,30,40\n,4,,sub/b.jpg,,,,,\n"
    repo = table("score,day,difficult," + CORNERS + rows, features)
    repo.build()
    names = ("object/class/text", "object/score", "object/difficult", "day")
    assert {key: [record[name] for name in names] for key, record in repo.by_key().items()} == {
        "007.jpg": [[b"cat", b"dog"], [0.25, 0.5], [0, 1], [3]],
        "sub/b.jpg": [[], [], [], [4]],
    }


def test_boxes_without_classes_are_objects(table):
    repo = table('image_id,width,height,bbox\n007,200,100,"[1, 2, 30, 40]"\n')
    repo.build()
    assert repo.labels() == {"object": 1} and "no column of classes" in repo.said


def test_an_edit_rewrites_one_shard_and_reformatting_none(table):
    rows = [f"{name},cat,{x},2,90,40\n" for name in ("007.jpg", "sub/b.jpg", "é c.png") for x in (1, 5)]
    repo = table(CORNERS + "".join(rows), "[shards]\ncount = 3\n")
    assert len(repo.build()) == 3
    repo.write("t.csv", (CORNERS + "".join(reversed(rows))).replace(",", ";").replace(";2;", ";2,0;").encode("utf-16"))
    assert repo.build() == []
    repo.write("t.csv", CORNERS + "".join(rows).replace(",5,", ",6,", 1))
    assert len(repo.build()) == 1
    assert pixels(repo.by_key()["007.jpg"]) == [(1, 2, 90, 40), (6, 2, 90, 40)]


def test_a_glob_of_tables_with_filters(repo):
    for site in "ab":
        repo.write(f"sites/{site}/t.csv", f"file,class\n1.jpg,{site}\n2.jpg,{site}\n")
        for number in (1, 2):
            repo.write(f"sites/{site}/{number}.jpg", picture((site, number)))
    repo.configure(TABLE.replace("t.csv", "sites/*/t.csv") + 'include = "*.jpg"\nexclude = "b/2.jpg"\n')
    assert classes(repo) == {"a/1.jpg": "a", "a/2.jpg": "a", "b/1.jpg": "b"}


def test_a_key_holds_no_path_of_the_machine(table, tmp_path):
    (tmp_path / "far.jpg").write_bytes(picture("far"))
    repo = table(f"file,class\n{tmp_path}/far.jpg,cat\n{tmp_path}/repo/datasets/d/sub/b.jpg,dog\n")
    assert classes(repo) == {"far.jpg": "cat", "sub/b.jpg": "dog"}


def test_a_long_table_shows_its_layout_in_its_head(table):
    repo = table(("é," + CORNERS + f"{'é' * 2000},007.jpg,cat,1,2,30,40\n" * 100).encode("utf-16"))
    repo.build()
    assert pixels(repo.records()[0]) == [(1, 2, 30, 40)] * 100


def test_shards_of_boxes_verify_where_the_table_is_absent(table):
    repo = table(CORNERS + "sub/b.jpg,cat,1,2,30,40\n")
    repo.build()
    (repo.dataset / "t.csv").unlink()
    shutil.rmtree(repo.dataset / "sub")
    repo.ok("verify", "--no-sources")
    assert "t.csv does not exist" in repo.fails("build")


def test_the_layout_must_suit_the_columns(table):
    assert "has no boxes" in table(CLEAN, top='layout = "detection"\n').fails("build")
    assert "cannot hold" in table(CORNERS + "007.jpg,cat,1,2,30,40\n", top='layout = "slim"\n').fails("build", status=2)


def test_nan_among_ids_is_bad_and_renumbers_nothing(table):
    repo = table("file,label\n007.jpg,7\nsub/b.jpg,NaN\né c.png,3\n", top=SKIP)
    repo.build()
    assert {key: record["class/label"] for key, record in repo.by_key().items()} == {"007.jpg": [7], "é c.png": [3]}
    assert mentions(repo.said, "t.csv, line 3", '"NaN"')
    assert repo.bad_codes() == {"sub/b.jpg": Reason.UNKNOWN_CLASS}
    assert classes(table("file,label\n007.jpg,nan\nsub/b.jpg,roti\n")) == {"007.jpg": "nan", "sub/b.jpg": "roti"}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_boxes_in_another_code_page(table, name):
    line = '{"file_name": "007.jpg", "objects": {"bbox": [[1, 2, 29, 38]], "category": ["ёж"]}}'
    repo = table("", 'encoding = "cp1251"\n')
    repo.reconfigure("t.csv", name)
    repo.write(name, (line if name == "t.jsonl" else CORNERS + "007.jpg,ёж,1,2,30,40\n").encode("cp1251"))
    repo.build()
    assert (repo.labels(), pixels(repo.records()[0])) == ({"ёж": 1}, [(1, 2, 30, 40)])
    repo.reconfigure("cp1251", "cp1252")
    repo.build()
    assert repo.records()[0]["object/class/text"] == ["ёж".encode("cp1251").decode("cp1252").encode()]


@pytest.mark.parametrize(("heading", "cell"), [("label", "-1"), ("label", "-1.0"), ("class", "-1")])
def test_a_label_of_minus_one_is_no_class(table, heading, cell):
    text = f"file,{heading}\n007.jpg,1\nsub/b.jpg,{cell}\n"
    assert mentions(table(text).fails("build"), "line 3", "-1", "ids = false")
    repo = table(text, f'[labels]\ndrop = ["{cell}"]\n')
    assert classes(repo) == {"007.jpg": "1"} and list(repo.labels()) == ["1"]


def test_minus_one_can_be_a_name(table):
    assert classes(table("file,label\n007.jpg,1\nsub/b.jpg,-1\n", "ids = false\n"))["sub/b.jpg"] == "-1"


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\n007.jpg,400,200,cat,20,40,100,80\n",
        "file,label,x,y,width,height,image_width,image_height\n007.jpg,cat,20,40,80,40,400.0,200.0\n",
        'file,label,img_w,img_h,bbox\n007.jpg,cat,400,200,"[20, 40, 80, 40]"\n',
    ],
)
def test_a_stated_size_that_is_not_the_image_s_needs_a_decision(table, text):
    assert "size" in table(text).fails("build")
    repo = table(text, '[boxes]\nsize = "annotation"\n')
    repo.build()
    assert pixels(repo.records()[0]) == [(10, 20, 50, 40)]


@pytest.mark.parametrize("size", ["80,40", "0,0", "NA,NA", ","])
def test_the_size_of_a_box_or_none_is_not_the_image_s(table, size):
    repo = table(f"filename,width,height,class,xmin,ymin,xmax,ymax\n007.jpg,{size},cat,20,40,100,80\n")
    repo.build()
    assert pixels(repo.records()[0]) == [(20, 40, 100, 80)]


def test_rows_that_differ_in_the_image_s_size_are_bad(table):
    rows = "200,100,007.jpg,cat,1,2,30,40\n400,200,007.jpg,cat,5,6,30,40\n"
    assert mentions(table("width,height," + CORNERS + rows).fails("build"), "line 3", "sizes")


def test_corners_in_one_cell_need_a_setting(table):
    text = 'file,label,width,height,bbox\n007.jpg,cat,200,100,"1 2 30 40"\nsub/b.jpg,cat,200,100,"150 9 190 40"\n'
    assert mentions(table(text, top=SKIP).fails("build"), "t.csv", "corners = true")
    repo = table(text, "corners = true\n")
    repo.build()
    assert pixels(repo.by_key()["sub/b.jpg"]) == [(150, 9, 190, 40)]


def test_many_boxes_that_all_fit_as_corners_need_a_setting(table):
    text = "file,label,bbox\n" + "".join(f"007.jpg,cat,{n} 2 {n + 9} 40\n" for n in range(20))
    assert "corners = false" in table(text).fails("build")
    repo = table(text, "corners = false\n")
    repo.build()
    assert pixels(repo.records()[0])[1] == (1, 2, 11, 42)


def test_boxes_beside_a_column_of_words_need_a_decision(table):
    text = "file,kind,xmin,ymin,xmax,ymax\n007.jpg,cat,1,2,30,40\n"
    assert mentions(table(text).fails("build"), 'columns = { label = "kind" }', "label = []")
    repo = table(text, "columns = { label = [] }\n")
    repo.build()
    assert repo.labels() == {"object": 1}


@pytest.mark.parametrize(("heading", "cell"), [("taken", "3/1/2020"), ("patient_id", "7"), ("caption", "A cat")])
def test_a_leftover_column_is_the_label_only_if_it_may_be_one(table, heading, cell):
    text = f"file,{heading}\n007.jpg,{cell}\n"
    assert mentions(table(text).fails("build"), "t.csv", f'columns = {{ label = "{heading}" }}')
    assert classes(table(text, "columns = { label = 2 }\n")) == {"007.jpg": cell}


def test_many_classes_need_not_repeat_in_the_first_rows(table):
    text = "file,kind\n" + "".join(f"007.jpg,k{n % 150}\n" for n in range(300))
    assert classes(table(text, 'on_duplicate = "last"\n')) == {"007.jpg": "k149"}
