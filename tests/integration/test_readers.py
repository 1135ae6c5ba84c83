"""The programs that read the shards: `tfbuild.load`, Keras and TFDS."""

import shutil

import pytest
from support import FOLDERS, PROJECT, decode, payloads, tensorflow
from support.record_files import LAYOUTS, build_layout, framed, numbered

import tfbuild


def loaded(*arguments, **options):
    dataset = tfbuild.load(*arguments, **options)
    examples = list(dataset.as_numpy_iterator())
    assert int(dataset.cardinality()) == len(examples)
    return examples


def pairs(examples):
    return [(example["image"].tobytes(), example["label"]) for example in examples]


def written(repo, split="train"):
    return [(decode(record["encoded"][0]).tobytes(), *record["class/label"]) for record in repo.records(split)]


def merge(repo, name, count, *flags):
    path = repo.write("input", framed(numbered(name, count)))
    repo.ok("merge", "--path_to_records", path, "--output_file", repo.out / name, "--num_shards=5", *flags)


@pytest.fixture
def builder():
    tensorflow()
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    from tensorflow_datasets import builder_from_directory

    return builder_from_directory


def test_load_decodes_and_interleaves_the_indexs_files(built):
    (built.out / "train-unrelated").write_bytes(b"junk")
    found = pairs(loaded(built.dataset))
    assert sorted(found) == sorted(written(built))
    assert found[:6] == written(built)[::8]
    assert sorted(pairs(loaded(built.out, "test"))) == sorted(written(built, "test"))


@pytest.mark.parametrize("layout", LAYOUTS[1:-1])
def test_load_reads_every_layout_of_classes(repo, layout):
    build_layout(repo, layout)
    examples = loaded(repo.out)
    assert sorted(example["label"] for example in examples) == sorted(repo.labels().values())
    assert [example["image"].shape for example in examples] == [(16, 24, 3)] * 2
    assert examples[0].keys() == {"image", "label", *(["boxes", "box_labels"] if layout == "annotated" else [])}


def test_load_gives_boxes_as_tensorflow_orders_them(repo):
    build_layout(repo, "detection")
    boxes = {tuple(example["box_labels"]): example["boxes"] for example in loaded(repo.out)}
    assert boxes[()].shape == (0, 4)
    assert boxes[1,].tolist() == boxes[3,].tolist() == [[0.125, 0.25, 0.75, 0.75]]


def test_load_finds_gzip_shards_in_any_folder(repo):
    repo.fill(["cat", "dog"], range(2))
    repo.configure(f'output = "big [1]*?"\n{FOLDERS}[shards]\ncount = 6\ncompression = "gzip"\n')
    repo.build()
    index_folder, repo.out = repo.out, repo.dataset / "big [1]*?"
    for folder in (repo.dataset, index_folder, str(repo.out)):
        assert sorted(pairs(loaded(folder))) == sorted(written(repo)) != []


@pytest.mark.parametrize("workers", [2, 7])
def test_workers_get_equal_shares_in_order(repo, workers):
    merge(repo, "train", 6 if workers == 7 else 13, "--noshuffle")
    shares = [loaded(repo.out, worker=worker, workers=workers) for worker in range(workers)]
    assert [each for share in shares for each in share] == numbered("train", 6 if workers == 7 else 13)
    assert max(map(len, shares)) - min(map(len, shares)) == 1


def test_files_are_shuffled_each_epoch_and_by_the_seed(repo):
    merge(repo, "train", 2)
    merge(repo, "val", 10)
    first, again = (list(tfbuild.load(repo.out, "val", shuffle_files=True, seed=1).repeat(4).batch(10)) for _ in "12")
    epochs = [tuple(epoch.numpy()) for epoch in first]
    assert epochs == [tuple(epoch.numpy()) for epoch in again]
    assert len(set(epochs)) > 1
    assert all(sorted(epoch) == numbered("val", 10) for epoch in epochs)


def test_load_sees_that_git_swapped_the_index_over_a_shard_of_equal_size(repo):
    repo.fill(["cat"], range(2))
    repo.configure(FOLDERS)
    repo.build()
    repo.commit()
    (repo.images / "cat").rename(repo.images / "dog")
    repo.build()
    repo.commit()
    repo.git("checkout", "HEAD~")
    with pytest.raises(tfbuild.TfbuildError, match=r"train-00000-of-00001 .*another version"):
        tfbuild.load(repo.dataset)
    repo.build()
    assert [example["label"] for example in loaded(repo.dataset)] == [0, 0]


def test_load_says_what_is_wrong(built):
    with pytest.raises(tfbuild.ConfigError, match=r'"tset".*"test"\?'):
        tfbuild.load(built.out, "tset")
    with pytest.raises(tfbuild.ConfigError, match="from 0"):
        tfbuild.load(built.out, worker=2, workers=2)
    with pytest.raises(tfbuild.TfbuildError, match=r"has no index\.json"):
        tfbuild.load(built.images)
    built.shards("test")[0].write_bytes(b"")
    with pytest.raises(tfbuild.TfbuildError, match="another size for test-00000"):
        tfbuild.load(built.out, "test")
    built.ok("clean")
    with pytest.raises(tfbuild.TfbuildError, match=r"lacks 6 shards.*tfbuild pull"):
        tfbuild.load(built.out)


def test_a_model_learns_the_example_dataset(tmp_path):
    folder = shutil.copytree(PROJECT / "datasets/shapes", tmp_path / "shapes", ignore=shutil.ignore_patterns("records"))
    tfbuild.build(folder, quiet=True)
    keras = tensorflow().keras
    keras.utils.set_random_seed(0)
    train, test = (tfbuild.load(folder, s).map(lambda e: (e["image"], e["label"])).cache() for s in ("train", "test"))
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.Rescaling(1 / 127.5, -1),
            keras.layers.Conv2D(16, 5, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 5, activation="relu"),
            keras.layers.GlobalMaxPooling2D(),
            keras.layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train.shuffle(240).repeat(20).batch(24), shuffle=False, verbose=0)
    accuracy = model.evaluate(test.batch(60), verbose=0)[1]
    assert accuracy > 0.65  # chance is a third


def test_tfds_has_class_names_and_slices(built, builder):
    dataset = builder(built.out)
    assert dataset.info.features["image/class/label"].names == ["cat", "dog", "owl"]
    assert {name: split.num_examples for name, split in dataset.info.splits.items()} == {"train": 48, "test": 12}
    found = [(e["image/encoded"].tobytes(), e["image/class/label"]) for e in tfds_read(dataset, "train[25%:50%]")]
    assert sorted(found) == sorted(written(built)[12:24])


def tfds_read(dataset, split="train"):
    return list(dataset.as_dataset(split=split).as_numpy_iterator())


def test_tfds_names_stay_at_their_ids_across_gaps(repo, builder):
    repo.fill(["cat", "café"], [0])
    repo.write("classes.txt", "1:cat\n4:café\n")
    repo.configure(FOLDERS + '[labels]\nfile = "classes.txt"\n')
    repo.build()
    dataset = builder(repo.out)
    name_of = dataset.info.features["image/class/label"].int2str
    found = {(name_of(each["image/class/label"]), each["image/class/text"]) for each in tfds_read(dataset)}
    assert found == {("cat", b"cat"), ("café", "café".encode())}


def test_tfds_gives_supervised_pairs(built, builder):
    pairs = builder(built.out).as_dataset(split="train", as_supervised=True).as_numpy_iterator()
    assert sorted((image.tobytes(), label) for image, label in pairs) == sorted(written(built))


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_tfds_has_supervised_keys_where_an_image_has_one_label(repo, builder, layout):
    build_layout(repo, layout)
    label_key = "image/label" if layout == "simple" else "image/class/label"
    expected = None if layout == "detection" else ("image/encoded", label_key)
    assert builder(repo.out).info.supervised_keys == expected


def test_a_huge_id_gives_tfds_plain_numbers_and_no_list_of_names(repo, builder):
    repo.fill(["cat", "dog"], [0])
    repo.write("classes.txt", "1:cat\n2:dog\n")
    repo.configure(FOLDERS + '[labels]\nfile = "classes.txt"\n')
    repo.build()
    assert (repo.out / "image.class.label.labels.txt").exists()
    repo.write("classes.txt", "1:cat\n999999:dog\n")
    repo.build("--fresh")
    assert not (repo.out / "image.class.label.labels.txt").exists()
    assert max(path.stat().st_size for path in repo.out.iterdir()) < 10_000
    pairs = builder(repo.out).as_dataset(split="train", as_supervised=True).as_numpy_iterator()
    assert sorted(label for _, label in pairs) == [1, 999_999]


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_tfds_reads_every_feature_of_every_layout(repo, builder, layout):
    build_layout(repo, layout)
    for example, record in zip(tfds_read(builder(repo.out)), repo.records(), strict=True):
        assert (example.pop("image/encoded") == decode(record.pop("encoded")[0])).all()
        values = {key.removeprefix("image/"): value for key, value in example.items()}
        assert {key: list(v) if getattr(v, "ndim", 0) else [v] for key, v in values.items()} == record


@pytest.mark.parametrize(
    ("split", "shards"),
    [
        ("train", 'count = 2\nname = "{dataset}_{split}_{index:05d}-of-{count:05d}.tfrecord"'),
        ("train", 'count = 2\nname = "{split}.{index:05d}"'),
        ("train", 'count = 2\nname = "part-{index:05d}"'),
        ("train", 'count = 2\nname = "{split}+(v1)-{index:05d}-of-{count:05d}"'),
        ("train", 'count = 1\nname = "{split}.record"'),
        ("train", "count = 5"),
        ("hard-cases_2", "count = 2"),
        ("0", "count = 2"),
        ("été", "count = 2"),
    ],
)
def test_tfds_reads_other_shard_names(repo, builder, split, shards):
    repo.fill(["cat"], range(3))
    repo.configure(f'{FOLDERS}split = "{split}"\n[shards]\n{shards}\n')
    repo.build()
    assert len({each["image/filename"] for each in tfds_read(builder(repo.out), split)}) == 3


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[shards]", '[shards]\ncompression = "gzip"'),
        ("[shards]", '[shards]\nname = "{split}-{index}"'),
        ("test = ", "all = "),
        ("test = ", '"a b" = '),
    ],
)
def test_no_tfds_files_where_it_could_not_read_the_shards(built, old, new):
    files = [built.out / name for name in ("dataset_info.json", "features.json", "image.class.label.labels.txt")]
    assert all(path.exists() for path in files)
    built.reconfigure(old, new)
    built.build()
    assert not any(path.exists() for path in files)


def test_offsets_lead_to_the_records_and_follow_the_shards(built):
    built.reconfigure("[shards]", "[shards]\noffsets = true")
    assert built.build() == []
    built.reconfigure("records = 8", "count = 2")
    built.ok("reshard")
    assert sorted(path.stem for path in (built.out / "offsets").iterdir()) == list(built.digests())
    shard = built.shards("train")[1]
    offsets = built.out / "offsets" / f"{shard.name}.idx"
    ranges = [map(int, line.split()) for line in offsets.read_text().splitlines()]
    assert [shard.read_bytes()[start + 12 : start + length - 4] for start, length in ranges] == list(payloads(shard))
    built.reconfigure("offsets = true", "")
    built.build()
    assert not (built.out / "offsets").exists()
