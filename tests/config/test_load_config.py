import re
from pathlib import Path

import pytest

from tfrcnn import load_config
from tfrcnn.config.loading import PRESETS, adapt, format_config, override
from tfrcnn.utils.errors import InputError

CLEAN = "preset: faster_rcnn_vgg16\ntrain:\n  epochs: 3\nhead:\n  kind: light\n"


def load_from_file(tmp_path, content):
    path = tmp_path / "mine.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


@pytest.mark.parametrize("preset", PRESETS)
def test_formatted_config_round_trips(preset, tmp_path):
    config = load_config(preset)
    assert load_from_file(tmp_path, format_config(config)) == config


def test_duration_override_replaces_the_presets_duration():
    train = load_config("faster_rcnn_vgg16", {"train.minutes": "2.5"}).train
    assert (train.steps, train.epochs, train.minutes) == (None, None, 2.5)


@pytest.mark.parametrize(
    "key, text, value",
    [
        ("anchors.sizes", "32,64", (32, 64)),
        ("anchors.sizes", "[32, 64]", (32, 64)),
        ("anchors.ratios", "1", (1,)),
        ("optimizer.learning_rate", "1e-3", 0.001),
        ("optimizer.clip_norm", "None", None),
        ("augment.flip", "False", False),
        ("backbone.weights", "None", "none"),
        ("backbone.weights", "My/Weights.pth", "My/Weights.pth"),
        ("precision", "bfloat16", "mixed_bfloat16"),
        ("head.cascade_ious", "none", ()),
        ("backbone.name", "MobileNet V3-Large", "mobilenet_v3_large"),
        ("train.xla", "true", True),
    ],
)
def test_values_are_read_from_text(key, text, value):
    assert load_config(overrides={key: text}).to_flat_dict()[key] == value


def test_anchors_auto_is_short_for_both():
    anchors = load_config("faster_rcnn_vgg16", {"anchors": "auto"}).anchors
    assert anchors.sizes == anchors.ratios == "auto"


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"train.epoch": 3}, "Did you mean 'train.epochs'"),
        ({"learning_rate": 3}, "Did you mean 'optimizer.learning_rate'"),
        ({"backbone.name": "resnet5"}, "Did you mean 'resnet50'.*vgg16, resnet18"),
        ({"anchors.sizes": "atuo"}, "Did you mean 'auto'"),
        ({"train.batch_size": "0"}, "train.batch_size cannot be '0'.*greater than 0"),
        ({"train.minutes": "nan"}, "finite"),
        ({"train.steps": 1, "train.epochs": 1}, "steps and epochs each set the duration"),
        ({"image.min_size": 600}, "max_size .512. has to be at least min_size"),
    ],
)
def test_invalid_override_is_explained(overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(overrides=overrides)


def test_mistyped_preset_suggests_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'faster_rcnn_vgg16'"):
        load_config("faster_rcnn_vgg")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        CLEAN.replace(":", " :  ").replace("\n", "  \n\n"),
        "preset: faster_rcnn_vgg16\ntrain.epochs: 3\nhead.kind: light\naugment:\n",
    ],
)
def test_encoding_case_and_spacing_do_not_change_the_config(content, tmp_path):
    expected = load_config("faster_rcnn_vgg16", {"train.epochs": 3, "head.kind": "light"})
    assert load_from_file(tmp_path, content) == expected


@pytest.mark.parametrize(
    "content, message",
    [
        ("train:\n  seed: 1\ntrain:\n  seed: 2\n", "line 4 sets train.seed again"),
        ("train:\n\tseed: 1\n", "indented with spaces"),
        ("train.seed=1\n", "expected lines such as"),
        ("format_version: 3\n", "newer tfrcnn"),
        ("train: &loop {seed: *loop}\n", "takes a value or a list"),
        ("#" * 70_000, "at most 65536 bytes"),
    ],
    ids=["twice", "tab", "equals", "version", "cycle", "huge"],
)
def test_invalid_file_is_named(content, message, tmp_path):
    with pytest.raises(InputError, match=f"mine.yaml: .*{message}"):
        load_from_file(tmp_path, content)


def test_only_keys_that_the_user_did_not_set_adapt(tmp_path):
    config = load_from_file(tmp_path, CLEAN)
    config = override(config, {"detections.max_per_image": 100})  # equal to the preset's value
    values = {"head.kind": "fc", "detections.max_per_image": 7, "train.batch_size": 7}
    adapted = adapt(config, values)
    assert (adapted.head.kind, adapted.detections.max_per_image) == ("light", 100)
    assert adapted.train.batch_size == 7 and "train.batch_size" not in adapted.explicit_keys
    assert not load_config("faster_rcnn_vgg16").explicit_keys


def test_settings_page_has_every_key_with_its_default_and_a_meaning():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    rows = re.findall(r"^\| `([\w.]+)` \| `(.*?)` \| \S.* \|$", page, re.MULTILINE)
    assert [key for key, _ in rows] == list(load_config().to_flat_dict())
    assert load_config(overrides=dict(rows)) == load_config()
    assert all(f"`{preset}`" in page for preset in PRESETS)
