"""A conversion with no index: one process a core reads, hashes, decodes, frames, writes and syncs. IMAGES OUTPUT

Its records have the features of the classification layout. It writes the protobuf wire format itself, since importing
TensorFlow would take seconds.
"""

import multiprocessing
import os
import struct
import sys

import google_crc32c
import simplejpeg
import xxhash

PROCESSES = len(os.sched_getaffinity(0))
images, output = sys.argv[1:]
classes = sorted(os.listdir(images))


def varint(value: int) -> bytes:
    return bytes((value,)) if value < 0x80 else bytes((value & 0x7F | 0x80,)) + varint(value >> 7)


def field(tag: bytes, value: bytes) -> bytes:
    return tag + varint(len(value)) + value


def feature(key: bytes, kind: bytes, value: bytes) -> bytes:
    return field(b"\x0a", field(b"\x0a", key) + field(b"\x12", field(kind, field(b"\x0a", value))))


def text(key: bytes, value: bytes) -> bytes:
    return feature(key, b"\x0a", value)


def number(key: bytes, value: int) -> bytes:
    return feature(key, b"\x1a", varint(value))


def checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def write(shard: int) -> int:
    hashes = []
    with open(f"{output}/train-{shard:05d}-of-{PROCESSES:05d}", "wb", buffering=1 << 20) as file:
        for id in range(shard, len(classes), PROCESSES):
            name = classes[id]
            of_class = number(b"image/class/label", id) + text(b"image/class/text", name.encode())
            of_class += text(b"image/format", b"jpeg")
            for image in sorted(os.listdir(f"{images}/{name}")):
                with open(f"{images}/{name}/{image}", "rb", buffering=0) as source:
                    data = source.read()
                hashes.append(xxhash.xxh3_128_digest(data))
                height, width, _, _ = simplejpeg.decode_jpeg_header(data)
                simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
                features = text(b"image/encoded", data) + text(b"image/filename", f"{name}/{image}".encode())
                size = number(b"image/height", height) + number(b"image/width", width)
                payload = field(b"\x0a", features + size + of_class)
                length = struct.pack("<Q", len(payload))
                file.write(length + checksum(length) + payload + checksum(payload))
        file.flush()
        os.fsync(file.fileno())
    return len(hashes)


with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
    print(sum(pool.map(write, range(PROCESSES), chunksize=1)), "records")
