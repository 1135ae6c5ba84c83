"""The usual conversion script: one thread a core, each decoding its images and writing its shards. IMAGES OUTPUT"""

import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tensorflow as tf

SHARDS = 16
images, output = map(Path, sys.argv[1:])
ids = {name: id for id, name in enumerate(sorted(os.listdir(images)))}
paths = sorted(images.glob("*/*"))
random.Random(0).shuffle(paths)


def text(value: bytes) -> tf.train.Feature:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))


def number(value: int) -> tf.train.Feature:
    return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))


def write(shard: int) -> None:
    with tf.io.TFRecordWriter(str(output / f"train-{shard:05d}-of-{SHARDS:05d}")) as writer:
        for path in paths[shard::SHARDS]:
            data = path.read_bytes()
            height, width, _ = tf.io.decode_jpeg(data, channels=3).shape
            features = {
                "image/encoded": text(data),
                "image/format": text(b"jpeg"),
                "image/height": number(height),
                "image/width": number(width),
                "image/class/label": number(ids[path.parent.name]),
                "image/class/text": text(path.parent.name.encode()),
                "image/filename": text(path.name.encode()),
            }
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


with ThreadPoolExecutor(os.cpu_count()) as pool:
    list(pool.map(write, range(SHARDS)))
