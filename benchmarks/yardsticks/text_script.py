"""The usual conversion script for a table of text. TABLE OUTPUT"""

import csv
import sys

import tensorflow as tf

table, output = sys.argv[1:]
ids: dict[str, int] = {}


def text(value: str) -> tf.train.Feature:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value.encode()]))


with open(table, newline="", encoding="utf-8") as file, tf.io.TFRecordWriter(f"{output}/train") as writer:
    for number, row in enumerate(csv.DictReader(file)):
        label = tf.train.Feature(int64_list=tf.train.Int64List(value=[ids.setdefault(row["label"], len(ids))]))
        features = {"key": text(str(number)), "label": label, "text": text(row["text"])}
        writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
