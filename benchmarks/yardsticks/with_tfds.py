"""The same images as a TFDS dataset. IMAGES OUTPUT"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True
images, output = map(Path, sys.argv[1:])


class Photos(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=sorted(os.listdir(images)))}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager: object) -> dict[str, object]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[str, dict[str, object]]]:
        for path in images.glob("*/*"):
            yield path.name, {"image": path, "label": path.parent.name}


Photos(data_dir=output).download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
