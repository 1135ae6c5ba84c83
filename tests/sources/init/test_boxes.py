"""What `init` does about invalid boxes."""

import pytest
from support import mentions
from support.downloads import (
    coco_json,
    yolo_with_classes,
)


def boxed(new, bboxes):
    new.photos("{n}.jpg", [0])
    images = [{"id": 0, "file_name": "0.jpg", "width": 24, "height": 16}]
    annotations = [{"id": id, "image_id": 0, "category_id": 1, "bbox": bbox} for id, bbox in enumerate(bboxes)]
    new.put("boxes.json", coco_json([0], images=images, annotations=annotations))


@pytest.mark.parametrize(("bbox", "right_edges"), [([2, 2, 10, 0], [0.5]), ([2, 2, 40, 6], [0.5, 1.0])])
def test_a_few_invalid_boxes_get_the_setting(new, bbox, right_edges):
    boxed(new, [[2, 2, 10, 6], bbox])
    assert mentions(new.init(), "1 of 2 boxes", "0.jpg", '[boxes] invalid = "clip"')
    new.build()
    assert new.records()[0]["object/bbox/xmax"] == right_edges


@pytest.mark.parametrize("left", [14, 140], ids=["corners in place of sizes", "wholly outside"])
def test_many_misplaced_boxes_are_not_clipped(new, left):
    boxed(new, [[left + n, 2, 22, 6] for n in range(4)])
    assert mentions(new.init(), "will stop", "invalid boxes", "4 of 4")
    assert "boxes" not in new.settings()


def test_valid_boxes_get_no_setting(new):
    yolo_with_classes(new)
    new.put("labels/train/0.txt", "0 0.5 0.5 1.000001 1\n")
    new.init()
    assert "boxes" not in new.settings()
