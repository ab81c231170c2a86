"""With the same weights, detections, masks, losses and gradients equal torchvision's.

Neither side overrides an image size: each preset runs at its own.
"""

import hashlib
import re

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrcnn
from tests.peer import DETECTORS, create_detector, to_torch_image, torch, torchvision
from tests.shared_data import shared_data
from tfrcnn.checkpoint import torch_import
from tfrcnn.checkpoint.model_directory import read_model
from tfrcnn.checkpoint.state_dict import StateDict
from tfrcnn.data import resizing
from tfrcnn.data.images.pil_io import open_rgb
from tfrcnn.data.records.coco_classes import COCO_NAMES
from tfrcnn.layers import samplers
from tfrcnn.models.fusion import InferenceModel
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.detections import create_detections
from tfrcnn.utils.errors import InputError

MOBILENET, MOBILENET_320 = "faster_rcnn_mobilenet_fpn", "faster_rcnn_mobilenet_320_fpn"
MASK_RCNN = "mask_rcnn_resnet50_fpn"
LOSS_NAMES = {
    "loss_objectness": "rpn_class",
    "loss_rpn_box_reg": "rpn_box",
    "loss_classifier": "head_class",
    "loss_box_reg": "head_box",
    "loss_mask": "mask",
}


def convert(state_dict, preset, directory, labels="red\ngreen\nblue\n", overrides=None):
    weights_path, labels_path = directory / "weights.pth", directory / "labels.txt"
    torch.save(state_dict, weights_path)
    labels_path.write_text(labels or "")
    config = tfrcnn.load_config(preset, {"precision": "float32"} | (overrides or {}))
    try:
        return tfrcnn.convert(config, weights_path, directory / "model", labels and labels_path)
    finally:
        weights_path.unlink()


def create_example(height, width, seed=0):
    """Returns pixels with an ellipse of each class, and its target in torchvision's format."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 64, (height, width, 3), np.uint8)
    grid = np.stack(np.mgrid[:height, :width], axis=-1) / [height, width]
    masks = []
    for channel, radius in enumerate([0.42, 0.2, 0.08]):
        center = rng.uniform(radius, 1 - radius, 2)
        masks.append(np.linalg.norm(grid - center, axis=-1) < radius)
        pixels[masks[-1], channel] += 190
    masks = torch.tensor(np.uint8(masks))
    boxes = torchvision.ops.masks_to_boxes(masks)
    return pixels, {"boxes": boxes, "labels": torch.tensor([1, 2, 3]), "masks": masks}


def create_batch(examples, config):
    """Returns the examples as `tfrcnn.dataset` would, but with masks that cover whole images."""
    sizes = [resizing.compute_resized_size(x.shape[:2], config.image).numpy() for x, _ in examples]
    padded_size = resizing.compute_padded_size(np.max(sizes, axis=0), config.image)
    rows = []
    for (pixels, target), size in zip(examples, sizes, strict=True):
        scale = np.float32(np.tile(size / pixels.shape[:2], 2))
        row = {
            "images": resizing.pad_to(resizing.resize(pixels, size, config.image), padded_size),
            "sizes": size,
            "boxes": swap_box_axes(target["boxes"].numpy()) * scale,
            "classes": np.int32(target["labels"]),
            "ignored": [False] * 3,
            "seeds": np.zeros(2, np.int64),
        }
        if config.mask.enabled:
            row["masks"], row["has_mask"] = 255 * target["masks"].numpy(), [True] * 3
            row["mask_boxes"] = np.float32([[0, 0, *size]] * 3)
        rows.append(row)
    return {key: tf.stack([row[key] for row in rows]) for key in rows[0]}


def compute_torch_losses(detector, examples):
    detector.train().backbone.eval()  # keeps batch normalization frozen
    images, targets = zip(*examples, strict=True)
    return detector([to_torch_image(pixels) for pixels in images], list(targets))


def assert_same_detections(model, detector, pixels):
    with torch.no_grad():
        [expected] = detector.eval()([to_torch_image(pixels)])
    outputs = InferenceModel(model, in_place=True).detect(pixels[None])
    outputs = {key: value[0].numpy() for key, value in outputs.items()}
    actual = create_detections(outputs, model.class_names, model.class_ids, *pixels.shape[:2])
    assert len(actual) == len(expected["scores"]) > 0
    for index, box in enumerate(expected["boxes"].numpy()):
        is_match = actual.class_ids == expected["labels"][index].item()
        is_match &= abs(actual.scores - expected["scores"][index].item()) < 1e-3
        is_match &= abs(actual.boxes - box).max(axis=1) < 0.5
        assert is_match.any(), box
        if "masks" in expected:
            expected_mask = expected["masks"][index, 0].numpy() > 0.5
            assert np.sum(actual.masks[is_match.argmax()] != expected_mask) <= 2
    assert "masks" not in expected or (expected["masks"] > 0.5).any()


@pytest.fixture(scope="module")
def mobilenet_state_dict():
    return create_detector(MOBILENET, 4).state_dict()


@pytest.mark.parametrize("preset", DETECTORS)
def test_detections_match_on_seeded_weights(preset, tmp_path):
    detector = create_detector(preset, 4)
    model = convert(detector.state_dict(), preset, tmp_path)
    # For speed, a narrow image for Mask R-CNN. Its other layers are those of the first preset.
    height, width = (60, 400) if preset == MASK_RCNN else (300, 300)
    assert_same_detections(model, detector, create_example(height, width)[0])


def test_detections_match_on_a_real_image(tmp_path):
    pixels = open_rgb(min((shared_data("voc2007") / "JPEGImages").iterdir()))
    detector = create_detector(MOBILENET, 4)
    assert_same_detections(convert(detector.state_dict(), MOBILENET, tmp_path), detector, pixels)


def test_detections_match_after_training_in_torchvision(tmp_path):
    thresholds = {"rpn_score_thresh": 0, "box_score_thresh": 0.01}  # its scores are still low
    detector = create_detector(MOBILENET_320, 4, box_batch_size_per_image=32, **thresholds)
    optimizer = torch.optim.SGD(detector.parameters(), 0.002, momentum=0.9)
    for seed in range(6):
        optimizer.zero_grad()
        sum(compute_torch_losses(detector, [create_example(100, 100, seed)]).values()).backward()
        torch.nn.utils.clip_grad_norm_(detector.parameters(), 5)
        optimizer.step()
    overrides = {"proposals.min_score": 0, "detections.min_score": 0.01}
    model = convert(detector.state_dict(), MOBILENET_320, tmp_path, overrides=overrides)
    assert_same_detections(model, detector, create_example(240, 320)[0])


@pytest.mark.parametrize(
    "preset, image_sizes", [(MASK_RCNN, [(96, 1333)]), (MOBILENET, [(300, 300), (300, 340)])]
)
def test_losses_and_gradients_match(preset, image_sizes, tmp_path, monkeypatch):
    # Both samplers take the first candidates instead of random ones.
    def get_descending_values(seeds, stream, shape):
        return tf.linspace([0.9] * len(seeds), 0.1, shape[0], axis=1)

    monkeypatch.setattr(samplers, "random_uniform", get_descending_values)
    monkeypatch.setattr(torch, "randperm", lambda count, device: torch.arange(count))

    detector = create_detector(preset, 4, box_batch_size_per_image=64)
    overrides = {"head.samples": 64, "backbone.frozen_stages": 0}
    model = convert(detector.state_dict(), preset, tmp_path, overrides=overrides)
    examples = [create_example(*size, seed) for seed, size in enumerate(image_sizes)]
    expected_losses = compute_torch_losses(detector, examples)
    sum(expected_losses.values()).backward()

    with tf.GradientTape() as tape:
        losses = model.compute_losses(create_batch(examples, model.config))
        losses = {name: tf.reduce_mean(loss) for name, loss in losses.items()}
        total_loss = sum(losses.values())
    assert len(losses) == len(expected_losses)
    for name, expected in expected_losses.items():
        assert_allclose(losses[LOSS_NAMES[name]], expected.item(), rtol=1e-4, err_msg=name)

    weights = {name: weight for name, weight in model.named_weights().items() if weight.trainable}
    gradients = tape.gradient(total_loss, weights)
    # Importing torchvision's gradients as if they were weights converts their layout.
    tensors = detector.state_dict() | {key: x.grad for key, x in detector.named_parameters()}
    torch_import.import_detector(
        StateDict(tmp_path, {key: tensor.numpy() for key, tensor in tensors.items()}), model
    )
    for name, gradient in gradients.items():
        expected = weights[name].numpy()
        # Rounding flips the sign of a few ReLU inputs, which adds up over the backbone's depth.
        tolerance = 2e-2 if name.startswith("backbone") else 2e-3
        error = np.linalg.norm(gradient - expected)
        assert error <= tolerance * np.linalg.norm(expected) + 1e-7, name


def test_reads_legacy_keys_and_defaults_to_coco_classes(tmp_path):
    def to_legacy_key(key):
        key = re.sub(r"(_blocks\.\d|rpn\.head\.conv)(\.0)+(?=\.(weight|bias))", r"\1", key)
        return re.sub(r"mask_head\.(\d)\.0", lambda m: f"mask_head.mask_fcn{int(m[1]) + 1}", key)

    detector = create_detector(MASK_RCNN, 91)
    legacy = {to_legacy_key(key): tensor for key, tensor in detector.state_dict().items()}
    assert {"rpn.head.conv.weight", "roi_heads.mask_head.mask_fcn4.bias"} <= legacy.keys()
    detector.load_state_dict(legacy)  # torchvision itself accepts these keys

    model = convert(legacy, MASK_RCNN, tmp_path, labels=None)
    categories = torchvision.models.get_weight("MaskRCNN_ResNet50_FPN_Weights.COCO_V1").meta
    names_by_id = dict(enumerate(categories["categories"][1:], start=1))
    assert {key: name for key, name in names_by_id.items() if name != "N/A"} == COCO_NAMES
    assert (len(model.class_names), model.class_names[17], model.class_ids[17]) == (90, "dog", 18)
    kernel = model.named_weights()["mask_head/conv4/kernel"]
    assert_allclose(kernel[0, 0, 0], legacy["roi_heads.mask_head.mask_fcn4.weight"][:, 0, 0, 0])


def test_epsilon_depends_on_the_content_and_not_the_file_name(tmp_path, monkeypatch):
    urls = [
        torchvision.models.get_weight(f"{name}RCNN_ResNet50_FPN_Weights.COCO_V1").url
        for name in ("Faster", "Mask")
    ]
    assert tuple(url[-12:-4] for url in urls) == torch_import.ZERO_EPSILON_DIGESTS

    path = tmp_path / urls[0].rpartition("/")[2]
    torch.save({f"{torch_import.SCORES_KEY}.bias": torch.zeros(91)}, path)
    assert torch_import.read_detector_state(path).epsilon == 1e-5
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(torch_import, "ZERO_EPSILON_DIGESTS", (digest[:8],))
    assert torch_import.read_detector_state(path.rename(tmp_path / "renamed.pth")).epsilon == 0


@pytest.mark.parametrize(
    "labels, class_ids",
    [
        ("\ufeff# my classes\r\n__background__\r\na\r\nb\r\n\r\nc\r\n", [1, 2, 3]),
        ("item { id: 7 name: 'c' } item { id: 1 name: 'a' } item { id: 3 name: 'b' }", [1, 3, 7]),
    ],
)
def test_stores_the_names_and_ids_of_the_label_file(
    labels, class_ids, mobilenet_state_dict, tmp_path
):
    convert(mobilenet_state_dict, MOBILENET, tmp_path, labels)
    _, metadata = read_model(tmp_path / "model", with_weights=False)
    assert (metadata["class_names"], metadata["class_ids"]) == (["a", "b", "c"], class_ids)


@pytest.mark.parametrize(
    "preset, labels, message",
    [
        (MOBILENET, None, "has 3 classes. Name them with --labels"),
        (MOBILENET, "__background__\na\nb", "names 2 classes .* has 3"),
        ("faster_rcnn_small", "a\nb\nc", "no detector with head.kind=light"),
        (MASK_RCNN, "a\nb\nc", "has no mask head"),
        ("faster_rcnn_resnet50_fpn", "a\nb\nc", "(?s)does not fit.*body.conv1.weight: expected"),
    ],
)
def test_refuses_a_mismatch(preset, labels, message, mobilenet_state_dict, tmp_path):
    with pytest.raises(InputError, match=message):
        convert(mobilenet_state_dict, preset, tmp_path, labels)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "existing, message", [("model", "is a file"), ("model/model.npz", "already holds a model")]
)
def test_never_replaces_an_existing_file(existing, message, tmp_path):
    (path := tmp_path / existing).parent.mkdir(exist_ok=True)
    path.write_text("content")
    with pytest.raises(InputError, match=message):
        convert({}, MOBILENET, tmp_path)
    assert path.read_text() == "content"
