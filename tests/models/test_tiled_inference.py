import numpy as np
import pytest
import tensorflow as tf

from tfrcnn.config import TileConfig
from tfrcnn.layers import DetectionGenerator
from tfrcnn.models import OutputSpec
from tfrcnn.models.roi_heads.base import BOX_OUTPUT_SPECS
from tfrcnn.models.tiled_inference import detect_in_tiles


def detect_gray_levels(images):
    """Detects the extent of each gray level from 1 to 30, unless it is under 4% of the image."""
    masks = images[0, :, :, 0] == tf.range(1, 31)[:, None, None]
    rows, columns = (tf.cast(tf.reduce_any(masks, axis), tf.int32) for axis in (2, 1))
    start = tf.stack([tf.argmax(line, 1, tf.int32) for line in (rows, columns)], axis=1)
    sizes = tf.stack([tf.reduce_sum(line, 1) for line in (rows, columns)], axis=1)
    scores = tf.cast(
        tf.reduce_min(sizes, axis=1) * 25 > tf.reduce_max(tf.shape(images)), tf.float32
    )
    boxes = tf.cast(tf.concat([start, start + sizes], axis=1), tf.float32)
    return {
        "boxes": boxes[None],
        "scores": scores[None],
        "classes": tf.ones([1, 30], tf.int32),
        "levels": tf.range(1.0, 31)[None, :, None, None],
        "proposals": (boxes * scores[:, None])[None],
    }


@pytest.mark.parametrize("seed", range(3))
def test_every_object_is_detected_once_with_its_own_outputs(seed):
    rng = np.random.default_rng(seed)
    origins = rng.permutation([(y, x) for y in range(0, 290, 21) for x in range(170, 420, 21)])
    boxes = [(100, 5, 260, 160), *((y, x, y + 12, x + 15) for y, x in origins[:29])]
    image = np.zeros((1, 300, 440, 3), np.int32)
    for level, (y1, x1, y2, x2) in enumerate(boxes, start=1):
        image[0, y1:y2, x1:x2] = level
    assert np.sum(detect_gray_levels(image)["scores"]) == 1

    generator = DetectionGenerator(None, max_per_image=50)
    specs = BOX_OUTPUT_SPECS | {"levels": OutputSpec((1, 1))}
    outputs = detect_in_tiles(
        detect_gray_levels, tf.constant(image), TileConfig(size=100), generator, specs
    )
    outputs = {name: values[0].numpy() for name, values in outputs.items()}
    assert outputs["count"] == 30
    np.testing.assert_array_equal(outputs["boxes"][outputs["levels"][:30, 0, 0].argsort()], boxes)
    assert {*boxes} <= {*map(tuple, outputs["proposals"][: outputs["proposal_count"]])}
