"""The records, classes and config that `train` selects. No model is trained here."""

import re
import shutil

import pytest
from PIL import Image

import tfrcnn
from tests.tiny import tiny_model
from tests.training.runs import SHALLOW
from tfrcnn.checkpoint.model_directory import save_model
from tfrcnn.cli.__main__ import main


@pytest.fixture
def plan(monkeypatch, tmp_path):
    """Calls `train` up to its recipe, and returns the job and the config that the recipe gets."""
    monkeypatch.setattr("tfrcnn.api.train.run_recipe", lambda job, config, _: (job, config))
    return lambda data, **options: tfrcnn.train(data=data, model_dir=tmp_path / "run", **options)


@pytest.fixture(scope="module")
def cat_and_dog_model(tmp_path_factory):
    model_dir = tmp_path_factory.mktemp("cat_and_dog_model")
    save_model(tiny_model(SHALLOW, ["cat", "dog"]), model_dir)
    return model_dir


@pytest.fixture
def record_files(shapes, tmp_path):
    """Bare record files without a label map."""
    (directory := tmp_path / "files").mkdir()
    return [
        shutil.copy(next(shapes.glob(f"{split}-*")), directory / f"{name}.record")
        for split, name in [("train", "train"), ("val", "test")]
    ]


def prepare_records(directory, class_names, difficult=False, **options):
    """Writes one training image for each class, with two objects."""
    (source := directory / "voc/train").mkdir(parents=True)
    box = "<bndbox><xmin>{0}</xmin><ymin>1</ymin><xmax>{1}</xmax><ymax>20</ymax></bndbox>"
    for index, name in enumerate(class_names):
        Image.new("L", (64, 64), index).save(source / f"{name}.png")
        objects = "".join(
            f"<object><name>{name}</name><difficult>{difficult:d}</difficult>"
            f"{box.format(x, x + 20)}</object>"
            for x in (1, 30)
        )
        (source / f"{name}.xml").write_text(f"<annotation>{objects}</annotation>")
    tfrcnn.prepare(source.parent, directory / "records", **options)
    return directory / "records"


def get_class_ids(records):
    return dict(zip(records.class_names, records.class_ids, strict=True))


def test_explicit_limit_is_kept(plan, shapes):
    _, config = plan(shapes, overrides={"detections.max_per_image": 1})
    assert config.detections.max_per_image == 1


def test_fine_tuning_keeps_class_ids(plan, cat_and_dog_model, tmp_path):
    job, _ = plan(prepare_records(tmp_path, ["bird", "cat", "dog"]), init_from=cat_and_dog_model)
    assert get_class_ids(job.records) == {"cat": 1, "dog": 2, "bird": 3}
    for image in job.records.annotations:
        assert job.records.class_names[image.classes[0] - 1] in image.filename


def test_fine_tuning_reports_missing_class_and_reserves_its_id(
    plan, cat_and_dog_model, tmp_path, caplog
):
    job, _ = plan(prepare_records(tmp_path, ["bird", "Cat"]), init_from=cat_and_dog_model)
    assert get_class_ids(job.records) == {"Cat": 1, "bird": 3}
    assert "will not detect them: 'dog'" in caplog.text


def test_explicit_label_map_overrides_source_ids(plan, cat_and_dog_model, tmp_path, caplog):
    (labels := tmp_path / "labels.pbtxt").write_text(
        'item { id: 2 name: "dog" } item { id: 7 name: "cat" }'
    )
    records = prepare_records(tmp_path, ["cat", "dog"])
    job, _ = plan(records, labels=labels, init_from=cat_and_dog_model)
    assert get_class_ids(job.records) == {"dog": 2, "cat": 7}
    assert "changes the ids that --init_from has for 'cat'" in caplog.text


def test_fine_tuning_takes_source_config_without_its_duration(plan, shapes):
    _, config = plan(shapes, init_from="voc")
    assert (config.train.steps, config.train.epochs, config.train.minutes) == (None, None, None)
    assert config.image.high_bit_depth == "stretch" and not config.explicit_keys


def test_only_difficult_objects_are_rejected(plan, tmp_path):
    records = prepare_records(tmp_path, ["cat"], difficult=True)
    with pytest.raises(tfrcnn.DataError, match="train.use_difficult=true"):
        plan(records)
    assert len(plan(records, overrides={"train.use_difficult": True})[0].records) == 1


def test_masks_are_required_for_a_mask_head(plan, shapes):
    with pytest.raises(tfrcnn.DataError, match="records have no masks"):
        plan(shapes, overrides={"mask.enabled": True})


def test_val_split_on_a_bare_file_is_rejected(plan, record_files):
    with pytest.raises(tfrcnn.ConfigError, match="--val_data FILE"):
        plan(record_files[0], val_split="test.record")


def test_val_data_supplies_validation_records(plan, record_files):
    job, _ = plan(record_files[0], val_data=record_files[1])
    assert (len(job.records), len(job.validation)) == (14, 5)
    assert job.validation.class_names == job.records.class_names


def test_bare_file_beside_a_directory_is_not_validated_on(plan, shapes, record_files):
    assert len(plan([shapes, record_files[0]])[0].validation) == 5


def test_unknown_validation_class_is_rejected(plan, shapes, tmp_path):
    with pytest.raises(tfrcnn.DataError, match="training records lack: 'cat'"):
        plan(shapes, val_data=prepare_records(tmp_path, ["cat"]))


def test_trained_on_val_split_is_not_used_by_default(plan, shapes):
    assert plan(shapes, split=["train", "val"])[0].validation is None


def test_cli_passes_val_data_and_labels(plan, record_files, tmp_path, capsys):
    (labels := tmp_path / "labels.txt").write_text("circle\nsquare\n")
    flags = [f"--data={record_files[0]}", f"--val_data={record_files[1]}", f"--labels={labels}"]
    assert main(["train", f"--model_dir={tmp_path / 'run'}", *flags]) == 1
    assert re.search(r"'triangle' is not in .*labels\.txt", capsys.readouterr().err)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"data": None}, "Expected data and model_dir"),
        ({"config": {"train.steps": 1}}, "changes go into `overrides`"),
        ({"callbacks": [tfrcnn.Callback]}, "tfrcnn.Callback instances"),
        ({"strategy": "mirror"}, "Did you mean 'mirrored'"),
    ],
)
def test_invalid_argument_is_rejected(options, message, plan, shapes):
    with pytest.raises(tfrcnn.ConfigError, match=message):
        plan(**{"data": shapes} | options)
