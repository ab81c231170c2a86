"""Training from another model's weights."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfrcnn
from tests.tiny import tiny_model
from tests.training.runs import SHALLOW
from tfrcnn.checkpoint import model_directory, transfer
from tfrcnn.data.records.reader import open_records
from tfrcnn.data.records.schema import serialize_example
from tfrcnn.data.records.tfrecord import frame_record
from tfrcnn.structures.rle import encode_mask


def test_init_from_keeps_known_classes_and_lists_reset_layers(reference_run):
    source, _ = model_directory.read_model(reference_run)
    model = tiny_model(SHALLOW | {"anchors.sizes": [8]}, class_names=["triangle", "star"])
    assert transfer.init_from(model, reference_run) == ["rpn/deltas", "rpn/objectness"]
    actual = model.named_weights()
    assert_array_equal(actual["rpn/conv/kernel"], source["rpn/conv/kernel"])
    assert_array_equal(actual["head/scores/kernel"][:, :2], source["head/scores/kernel"][:, [0, 3]])
    assert_array_equal(actual["head/deltas/kernel"][:, 4:8], source["head/deltas/kernel"][:, 12:])


def test_init_from_another_backbone_is_rejected(reference_run):
    with pytest.raises(tfrcnn.ConfigError, match="built on resnet18, this config on vgg16"):
        transfer.init_from(tiny_model({"backbone.name": "vgg16"}), reference_run)


def test_box_detector_gains_a_mask_head(shapes, reference_run, tmp_path):
    records = open_records(shapes, "val")
    with (data := tmp_path / "masks.record").open("wb") as file:
        for index, image in enumerate(records.annotations):
            masks = np.zeros([len(image.boxes), image.height, image.width], bool)
            for mask, (y1, x1, y2, x2) in zip(masks, image.boxes.astype(int), strict=True):
                mask[y1:y2, x1:x2] = True
            encoded, rles = records.read_image(index), [*map(encode_mask, masks)]
            file.write(
                frame_record(serialize_example(image, encoded, records.class_names, masks=rles))
            )

    overrides = {"mask.enabled": True, "mask.channels": 4, "mask.conv_count": 1}
    overrides |= {"train.metric": "coco_segm", "train.steps": 2}
    options = {"overrides": overrides, "val_data": data, "init_from": reference_run}
    result = tfrcnn.train(data=data, model_dir=tmp_path / "run", **options)
    *_, loss_row, validation_row = result.history
    assert 0 < loss_row["mask"] < np.log(2) + 0.1
    assert validation_row["metric"] == "coco_segm" and 0 <= result.map <= 1
    trained_images = model_directory.read_model(result.model_dir)[1]["trained_images"]
    assert len(trained_images) == 14 + 5
