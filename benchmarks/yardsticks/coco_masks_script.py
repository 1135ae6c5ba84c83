"""The usual script for COCO with masks, on one thread a core. It checks no image. ANNOTATIONS OUTPUT IMAGES"""

import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tensorflow as tf
from PIL import Image
from pycocotools.coco import COCO

SHARDS = 16
annotations, output, images = map(Path, sys.argv[1:])
coco = COCO(annotations)


def texts(values: list[bytes]) -> tf.train.Feature:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))


def png(annotation: dict) -> bytes:
    Image.fromarray(coco.annToMask(annotation)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write(shard: int) -> None:
    with tf.io.TFRecordWriter(str(output / f"train-{shard:05d}-of-{SHARDS:05d}")) as writer:
        for image in coco.dataset["images"][shard::SHARDS]:
            objects = coco.imgToAnns[image["id"]]
            ids = tf.train.Int64List(value=[each["category_id"] for each in objects])
            boxes = tf.train.FloatList(value=[value for each in objects for value in each["bbox"]])
            features = {
                "image/encoded": texts([(images / image["file_name"]).read_bytes()]),
                "image/object/bbox": tf.train.Feature(float_list=boxes),
                "image/object/class/label": tf.train.Feature(int64_list=ids),
                "image/object/mask": texts([png(each) for each in objects]),
            }
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


with ThreadPoolExecutor(os.cpu_count()) as pool:
    list(pool.map(write, range(SHARDS)))
