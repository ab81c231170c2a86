import logging

import numpy as np
import pytest

import tfrcnn
from tests.data.annotations import create_annotation, create_boxes, create_records_without_images
from tfrcnn.data import statistics
from tfrcnn.ops.anchors import compute_cell_anchors


def create_annotation_with(box_sizes, image_size=(1080, 1920)):
    return create_annotation(create_boxes(box_sizes), image_size)


def compute_anchor_recall(config, annotations):
    anchors = config.anchors
    cell_anchors = compute_cell_anchors(anchors.sizes, anchors.ratios, 16, anchors.style)
    return statistics.compute_anchor_recall(config, cell_anchors, annotations)


def get_adapted_values(box_sizes, image_size, overrides=None, preset="faster_rcnn_small"):
    """Returns the values that `adapt_config` changes, except the anchors."""
    config = tfrcnn.load_config(preset, overrides)
    records = create_records_without_images([create_annotation_with(box_sizes, image_size)])
    adapted = statistics.adapt_config(config, records)
    assert adapted.explicit_keys == config.explicit_keys and not adapted.image.adapt_to_objects
    changes = dict(adapted.to_flat_dict().items() - config.to_flat_dict().items())
    assert changes.keys() <= set(statistics.ADAPTED_KEYS)
    resolved_keys = ("anchors.sizes", "anchors.ratios", "image.adapt_to_objects")
    return {key: value for key, value in changes.items() if key not in resolved_keys}


@pytest.mark.parametrize(
    ("box_size", "suits_default_anchors"),
    [((9, 18), False), ((400, 20), False), ((700, 900), True)],
)
def test_estimated_anchors_match_unusual_boxes(box_size, suits_default_anchors):
    box_sizes = np.random.default_rng(0).uniform(0.7, 1.3, (200, 2)) * box_size
    annotations = [create_annotation_with(box_sizes)]
    default = tfrcnn.load_config("faster_rcnn_vgg16")
    automatic = tfrcnn.load_config("faster_rcnn_vgg16", {"anchors": "auto"})
    estimated = statistics.estimate_anchors(automatic, annotations)
    assert compute_anchor_recall(estimated, annotations) > 0.97
    assert (compute_anchor_recall(default, annotations) > 0.5) == suits_default_anchors


@pytest.mark.parametrize(("quarter_turns", "expected"), [(False, (2,)), (True, (0.5, 1.25, 2))])
def test_only_automatic_anchor_values_are_estimated(quarter_turns, expected):
    overrides = {"anchors.sizes": [10, 20], "augment.quarter_turns": quarter_turns}
    annotations = [create_annotation_with([(100, 50)] * 5)]
    config = statistics.estimate_anchors(tfrcnn.load_config(overrides=overrides), annotations)
    assert (config.anchors.sizes, config.anchors.ratios) == ((10, 20), expected)


def test_limits_follow_the_maximum_and_mean_object_count():
    config = tfrcnn.load_config()
    sparse, crowded, dense = (create_annotation_with([(9, 9)] * count) for count in (1, 20, 500))
    assert statistics.compute_required_limits(config, [crowded, *[sparse] * 9]) == {}
    assert statistics.compute_required_limits(config, [crowded])["proposals.test_after_nms"] == 300
    limits = statistics.compute_required_limits(config, [dense, sparse])
    assert min(limits["detections.max_per_image"], limits["proposals.test_after_nms"]) >= 500


@pytest.mark.parametrize("key", statistics.LIMIT_KEYS)
def test_limit_that_the_user_set_is_kept(key, caplog):
    caplog.set_level(logging.INFO)
    values = get_adapted_values([(90, 90)] * 200, (375, 500), {key: 1})
    assert values.keys() == set(statistics.LIMIT_KEYS) - {key}
    assert "crowded" in caplog.text and key not in caplog.text


FINER_FEATURES = {"pyramid.strides": (8, 16), "augment.scales": (1,)}


def describe_images(min_size, max_size, object_crop):
    crops = {"augment.object_crop": object_crop, "augment.scales": (0.9,)}
    return {"image.min_size": min_size, "image.max_size": max_size} | crops


@pytest.mark.parametrize(
    ("object_size", "image_size", "expected"),
    [
        (110, (375, 500), {}),
        (15, (256, 256), FINER_FEATURES),
        (22, (512, 640), FINER_FEATURES | describe_images(512, 640, 0.55)),
        (70, (1080, 1920), describe_images(576, 896, 0.5)),
        (40, (3000, 4000), FINER_FEATURES | describe_images(640, 640, 0.45) | {"tiles.size": 1600}),
        (6, (3000, 4000), FINER_FEATURES | describe_images(640, 640, 0.45) | {"tiles.size": 640}),
    ],
)
def test_image_size_strides_and_tiles_follow_object_size(object_size, image_size, expected, caplog):
    caplog.set_level(logging.INFO)
    assert get_adapted_values([(object_size, object_size)], image_size) == expected
    assert "median object" in caplog.text and all(key in caplog.text for key in expected)


@pytest.mark.parametrize(
    ("box_sizes", "overrides"),
    [
        ([(22, 22)] * 4 + [(200, 200)], {}),
        ([(22, 22)], {"augment.object_crop": 1}),
        ([(22, 22)], {"augment.min_crop": 1}),
    ],
)
def test_images_stay_entire_for_large_objects_or_on_request(box_sizes, overrides):
    values = get_adapted_values(box_sizes, (512, 640), overrides)
    assert "augment.object_crop" not in values and values["train.batch_size"] == 2


@pytest.mark.parametrize("key", statistics.IMAGE_SIZE_KEYS)
def test_image_size_is_kept_if_the_user_set_a_part_of_it(key):
    assert get_adapted_values([(8, 8)], (3000, 4000), {key: 400}) == FINER_FEATURES


def test_object_size_changes_nothing_unless_the_config_asks_for_it():
    assert not get_adapted_values([(8, 8)], (512, 640), {"image.adapt_to_objects": False})
    assert not get_adapted_values([(8, 8)], (512, 640), preset="faster_rcnn_resnet50_fpn")
