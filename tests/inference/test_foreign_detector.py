"""SavedModels with the Object Detection API's signature that tfrcnn did not export."""

import numpy as np
import pytest
import tensorflow as tf

import tfrcnn

LABEL_MAP = 'item { id: 1 name: "/m/01" display_name: "cat" } item { id: 17 name: "dog" }'
IMAGE = np.full((40, 80, 3), [204, 0, 0], np.uint8)


def compute_outputs(pixels):
    """Returns unsorted rows, one with an unknown class id, and one of padding."""
    red_fraction = tf.reduce_mean(tf.cast(pixels[..., 0], tf.float32)) / 255
    return {
        "detection_boxes": tf.constant([[[0, 0, 1, 1], [0.25, 0.5, 0.75, 1], [0] * 4, [0] * 4]]),
        "detection_scores": tf.stack([0.5, red_fraction, 0.1, 0])[None],
        "detection_classes": tf.constant([[1.0, 17, 12, 1]]),
        "detection_masks": tf.ones([1, 4, 15, 15]),
        "num_detections": tf.constant([3.0]),
        "raw_detection_boxes": tf.zeros([0, 4]),
    }


def parse_example(strings):
    features = {"image/encoded": tf.io.FixedLenFeature([], tf.string)}
    return tf.io.decode_image(tf.io.parse_single_example(strings[0], features)["image/encoded"])


INPUT_TYPES = {
    "image_tensor": (tf.uint8, [1, None, None, 3], tf.identity),
    "float_image_tensor": (tf.float32, [1, None, None, 3], tf.identity),
    "fixed_size": (tf.uint8, [1, 32, 32, 3], tf.identity),
    "encoded_image_string_tensor": (tf.string, [1], lambda strings: tf.io.decode_image(strings[0])),
    "tf_example": (tf.string, [1], parse_example),
}


def save_tf2_model(directory, input_type="image_tensor", compute=compute_outputs):
    dtype, shape, decode = INPUT_TYPES[input_type]
    signature = tf.function(
        lambda input_tensor: compute(decode(input_tensor)),
        input_signature=[tf.TensorSpec(shape, dtype, "input_tensor")],
        autograph=False,
    )
    tf.saved_model.save(tf.Module(), str(directory), signature)


def assert_expected_detections(detector):
    (detections,) = detector.detect([IMAGE])
    assert detector.class_names == ("cat", "dog") and detector.class_ids == (1, 17)
    assert detections.labels == ["dog", "cat"] and detections.class_ids.tolist() == [17, 1]
    np.testing.assert_allclose(detections.scores, [0.8, 0.5], atol=1e-5)
    np.testing.assert_array_equal(detections.boxes, [[40, 10, 80, 30], [0, 0, 80, 40]])
    assert detections.masks[0][12:28, 43:77].all() and not detections.masks[0][:, :37].any()


@pytest.mark.parametrize("input_type", INPUT_TYPES)
def test_tf2_export_with_each_input_type(tmp_path, input_type, caplog):
    save_tf2_model(tmp_path / "saved_model", input_type)
    (tmp_path / "label_map.pbtxt").write_text(LABEL_MAP)
    assert_expected_detections(tfrcnn.load(tmp_path))
    assert "class ids [12]" in caplog.text


def test_tf1_export(tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        pixels = tf.compat.v1.placeholder(tf.uint8, [None, None, None, 3], "image_tensor")
        tf.compat.v1.saved_model.simple_save(
            session, str(tmp_path / "1"), {"inputs": pixels}, compute_outputs(pixels)
        )
    (tmp_path / "1/label_map.pbtxt").write_text(LABEL_MAP)
    assert_expected_detections(tfrcnn.load(tmp_path))


def test_label_map_is_required_and_must_be_unambiguous(tmp_path):
    directory = tmp_path / "saved_model"
    save_tf2_model(directory)
    with pytest.raises(tfrcnn.InputError, match="without class names.*--labels"):
        tfrcnn.load(directory)
    for name in ("a.pbtxt", "b.pbtxt"):
        (tmp_path / name).write_text(LABEL_MAP)
    with pytest.raises(tfrcnn.InputError, match="several label maps"):
        tfrcnn.load(directory)
    assert_expected_detections(tfrcnn.load(directory, labels=tmp_path / "a.pbtxt"))


def test_classifier_is_rejected(tmp_path):
    save_tf2_model(tmp_path, compute=lambda pixels: {"logits": pixels})
    (tmp_path / "label_map.pbtxt").write_text(LABEL_MAP)
    with pytest.raises(tfrcnn.InputError, match=r"outputs=\['logits'\]"):
        tfrcnn.load(tmp_path)
