"""One small dataset, arranged in each of the ways that people download or export theirs."""

import json
import pickle
import shutil
import tomllib

from support import Repo, picture, tensorflow

PETS = ("cat", "dog")
SPLITS = {"train": range(4), "valid": range(4, 6), "test": range(6, 7)}
COUNTS = {split: len(numbers) for split, numbers in SPLITS.items()}


class Newcomer(Repo):
    """An empty folder, but for data under `zoo`. Image number N shows PETS[N % 2]."""

    def __init__(self, root):
        super().__init__(root)
        shutil.rmtree(self.root)
        self.root.mkdir()

    def put(self, name, content):
        path = self.root / "zoo" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def photos(self, pattern, numbers):
        for n in numbers:
            self.put(pattern.format(n=n, pet=PETS[n % 2], synset=f"n0000000{n % 2}"), picture((pattern, n)))

    def files(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def init(self, *arguments, path="zoo"):
        return self.ok("init", path, "--name", "d", *arguments)

    def settings(self):
        return tomllib.loads((self.dataset / "dataset.toml").read_text())

    def counts(self):
        return {name: len(self.records(name)) for name in self.index()["splits"]}


def voc_xml(n):
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>12</xmax><ymax>8</ymax></bndbox>"
    return f"<annotation><filename>{n}.jpg</filename><object><name>{PETS[n % 2]}</name>{box}</object></annotation>"


def coco_json(numbers, **other):
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in numbers],
        "annotations": [{"id": n, "image_id": n, "category_id": n % 2 + 1, "bbox": [2, 2, 10, 6]} for n in numbers],
        "categories": [{"id": id, "name": name} for id, name in enumerate(PETS, 1)],
    }
    return json.dumps({key: value for key, value in (document | other).items() if value is not None})


def rows(header, row, numbers):
    return "\n".join([*filter(None, [header]), *(row.format(n=n, pet=PETS[n % 2], id=n % 2) for n in numbers)]) + "\n"


def yolo_files(new, folder, numbers):
    new.photos(folder + "/{n}.jpg", numbers)
    for n in numbers:
        new.put(f"{folder.replace('images', 'labels')}/{n}.txt", f"{n % 2} 0.5 0.5 0.2 0.2\n")


def each_split(arrange):
    return lambda new: [arrange(new, split, numbers) for split, numbers in SPLITS.items()]


@each_split
def split_folders(new, split, numbers):
    new.photos(f"{split}/{{pet}}/{{n}}.jpg", numbers)


@each_split
def kaggle_folders(new, split, numbers):
    new.photos(f"archive/seg_{split}/seg_{split}/{{pet}}/{{n}}.jpg", numbers)


@each_split
def splits_inside_classes(new, split, numbers):
    new.photos(f"{{pet}}/{split}/{{n}}.jpg", numbers)


@each_split
def imagenet(new, split, numbers):
    new.photos(f"{split}/{{synset}}/{{n}}.JPEG", numbers)
    new.put("synsets.txt", "n00000001\nn00000000\nn00000002\n")
    new.put("metadata.txt", "n00000000\tcat\nn00000001\tdog\nn00000002\towl\n")


@each_split
def voc_devkit(new, split, numbers):
    year = "VOCdevkit/VOC2007"
    new.photos(f"{year}/JPEGImages/{{n}}.jpg", numbers)
    new.photos(f"{year}/SegmentationClass/{{n}}.png", numbers)
    for n in numbers:
        new.put(f"{year}/Annotations/{n}.xml", voc_xml(n))
    new.put(f"{year}/ImageSets/Main/{split}.txt", rows("", "{n}", numbers))
    new.put(f"{year}/ImageSets/Main/cat_{split}.txt", rows("", "{n} -1", numbers))
    new.put(f"{year}/ImageSets/Main/trainval.txt", rows("", "{n}", range(6)))


@each_split
def coco_2017(new, split, numbers):
    new.photos(f"{split}2017/{{n}}.jpg", numbers)
    for task in ("instances", "person_keypoints", "captions"):
        new.put(f"annotations/{task}_{split}2017.json", coco_json(numbers))


@each_split
def roboflow_coco(new, split, numbers):
    new.photos(f"{split}/{{n}}.jpg", numbers)
    new.put(f"{split}/_annotations.coco.json", coco_json(numbers))
    new.put("README.roboflow.txt", "Pets - v1\n==========\nThe dataset includes 7 images.\n")


@each_split
def roboflow_voc(new, split, numbers):
    new.photos(f"{split}/{{n}}.jpg", numbers)
    for n in numbers:
        new.put(f"{split}/{n}.xml", voc_xml(n))


@each_split
def roboflow_yolo(new, split, numbers):
    yolo_files(new, f"{split}/images", numbers)
    new.put("data.yaml", "train: ../train/images\nvalid: ../valid/images\ntest: ../test/images\nnames: [cat, dog]\n")


@each_split
def roboflow_csv(new, split, numbers):
    new.photos(f"{split}/{{n}}.jpg", numbers)
    header = "filename,width,height,class,xmin,ymin,xmax,ymax"
    new.put(f"{split}/_annotations.csv", rows(header, "{n}.jpg,24,16,{pet},2,2,12,8", numbers))


@each_split
def roboflow_retinanet(new, split, numbers):
    new.photos(f"{split}/{{n}}.jpg", numbers)
    new.put(f"{split}/_annotations.csv", rows("", "{n}.jpg,2,2,12,8,{pet}", numbers))


@each_split
def yolo_with_classes(new, split, numbers):
    yolo_files(new, f"images/{split}", numbers)
    new.put("classes.txt", "cat\ndog\n")


@each_split
def named_tables(new, split, numbers):
    new.photos("photos/{pet}/{n}.jpg", numbers)
    new.put(f"lists/{split.title()}Labels.csv", rows("Image;Class", "{n}.jpg;{pet}", numbers).encode("utf-16"))
    new.put("lists/all.csv", rows("Image;Class", "{n}.jpg;{pet}", range(7)))


def split_column(new):
    new.photos("img/{n}.jpg", range(7))
    lines = (rows("", f"{{n}}\t{{pet}}\t{split}", numbers) for split, numbers in SPLITS.items())
    new.put("train_test.tsv", "id\tlabel\tsplit\n" + "".join(lines))


@each_split
def manifests(new, split, numbers):
    new.photos("images/{n}.jpg", numbers)
    entries = [{"filename": f"{n}.jpg", "id": n, "class": {"label": n % 2, "text": PETS[n % 2]}} for n in numbers]
    if split == "train":
        new.put("train.json", json.dumps(entries, indent=1))
    else:
        new.put(f"{split}.jsonl", "\n".join(map(json.dumps, entries)))


@each_split
def pickles(new, split, numbers):
    new.photos("images/{n}.jpg", numbers)
    new.put(f"{split}.pkl", pickle.dumps({f"{n}.jpg": n % 2 for n in numbers}))


@each_split
def record_files(new, split, numbers):
    new.put("label_map.pbtxt", 'item { id: 1 name: "cat" }')
    for n in numbers:
        with tensorflow().io.TFRecordWriter(str(new.root / f"zoo/pets_{split}-{n:05d}.tfrecord")) as writer:
            writer.write(b"payload %d" % n)


@each_split
def food_101(new, split, numbers):
    new.photos("food-101/images/{pet}/{n}.jpg", numbers)
    new.put(f"food-101/meta/{split}.txt", rows("", "{pet}/{n}", numbers))
    by_class = {pet: [f"{pet}/{n}" for n in numbers if PETS[n % 2] == pet] for pet in PETS}
    new.put(f"food-101/meta/{split}.json", json.dumps(by_class))
    new.put("food-101/meta/classes.txt", "cat\ndog\n")


@each_split
def indoor_67(new, split, numbers):
    new.photos("Images/{pet}/{n}.jpg", numbers)
    new.put(f"{split.title()}Images.txt", rows("", "{pet}/{n}.jpg", numbers).replace("\n", "\r\n"))


@each_split
def caffe_lists(new, split, numbers):
    new.photos("{pet}/{n}.jpg", numbers)
    new.put(f"{split}list01.TXT", rows("", "/home/ann/pets/{pet}/{n}.JPG {id}", numbers))


@each_split
def ten_folds(new, split, numbers):
    new.photos("images/{pet}/{n}.jpg", numbers)
    for fold in (1, 2, 10):
        new.put(f"labels/{split}{fold}.txt", rows("", "{pet}/{n}.jpg", [(n + fold - 1) % 7 for n in numbers]))


@each_split
def voc_in_other_case(new, split, numbers):
    new.photos("JPEGImages/{n}.jpg", numbers)
    for n in numbers:
        new.put(f"Annotations/{n}.xml", voc_xml(n))
    new.put(f"imagesets/MAIN/{split.title()}.TXT", rows("", "{n}", numbers))


@each_split
def darknet_lists(new, split, numbers):
    yolo_files(new, "data/obj", numbers)
    new.put("data/obj.names", "cat\ndog\n")
    new.put(f"data/{split}.txt", rows("", "data/obj/{n}.jpg", numbers))


def darknet(new):
    darknet_lists(new)
    lists = "".join(f"{split} = data/{split}.txt\n" for split in SPLITS)
    new.put("data/obj.data", f"classes = 2\n{lists}names = data/obj.names\nbackup = backup/\n")


def darknet_with_images_elsewhere(new):
    darknet(new)
    (new.root / "zoo/photos").mkdir()
    for image in (new.root / "zoo/data/obj").glob("*.jpg"):
        image.rename(new.root / "zoo/photos" / image.name)


def tiny_imagenet(new):
    new.photos("train/{synset}/images/t{n}.JPEG", range(4))
    for id in (0, 1):
        new.put(f"train/n0000000{id}/n0000000{id}_boxes.txt", rows("", "t{n}.JPEG\t0\t1\t9\t9", (id, id + 2)))
    new.photos("val/images/val_{n}.JPEG", (4, 5))
    new.put("val/val_annotations.txt", rows("", "val_{n}.JPEG\tn0000000{id}\t0\t1\t9\t9", (4, 5)))
    new.photos("test/images/test_{n}.JPEG", [6])
    new.put("wnids.txt", "n00000001\nn00000000\n")
    new.put("words.txt", "n00000000\tcat\nn00000001\tdog, hound\nn00000002\towl\n")


def other_output(new):
    other = Newcomer(new.root.parent / "other")
    split_folders(other)
    other.init()
    other.build()
    shutil.copytree(other.out, new.root / "zoo")


CASES = {
    split_folders: "folders",
    kaggle_folders: "folders",
    splits_inside_classes: "folders",
    food_101: "folders",
    indoor_67: "folders",
    caffe_lists: "folders",
    ten_folds: "folders",
    imagenet: "imagenet",
    voc_devkit: "voc",
    voc_in_other_case: "voc",
    roboflow_voc: "voc",
    coco_2017: "coco",
    roboflow_coco: "coco",
    roboflow_yolo: "yolo",
    yolo_with_classes: "yolo",
    darknet: "yolo",
    darknet_lists: "yolo",
    darknet_with_images_elsewhere: "yolo",
    roboflow_csv: "table",
    roboflow_retinanet: "table",
    named_tables: "table",
    split_column: "table",
    manifests: "manifest",
    pickles: "pickle",
    record_files: "records",
    other_output: "dataset",
}
