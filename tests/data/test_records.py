import gc
import gzip
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.data_prep.sources import add_voc_layout, create_noise_image, encode_image, write_file
from tests.shared_data import shared_data
from tfrcnn import prepare
from tfrcnn.data.records import schema
from tfrcnn.data.records.reader import list_splits, open_records
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.rle import decode_mask
from tfrcnn.utils.errors import InputError

JPEG = encode_image(create_noise_image())
LABEL_MAP = "item { id: 7 name: 'dog' } item { id: 2 name: '/m/1' display_name: 'cat' }"


def create_example(label=7, text="dog", box=(0.25, 0.1, 0.5, 0.5), image=JPEG, size=(40, 60)):
    """Built by TensorFlow, as the Object Detection API's scripts build it."""
    lists = {
        "image/encoded": ("bytes_list", [image]),
        "image/filename": ("bytes_list", [f"{text}.jpg".encode()]),
        "image/height": ("int64_list", size[:1]),
        "image/width": ("int64_list", size[1:]),
        "image/object/class/label": ("int64_list", [label]),
        "image/object/class/text": ("bytes_list", [text.encode()] if text else []),
    }
    for side, value in zip(("ymin", "xmin", "ymax", "xmax"), box, strict=True):
        lists[f"image/object/bbox/{side}"] = ("float_list", np.ravel(value))
    features = {key: {kind: {"value": values}} for key, (kind, values) in lists.items()}
    return tf.train.Example(features={"feature": features}).SerializeToString()


def write_records(path, *records):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    return path


def list_object_names(records):
    return [
        records.class_names[class_index - 1]
        for annotation in records.annotations
        for class_index in annotation.classes
    ]


@pytest.fixture
def prepared(tmp_path):
    add_voc_layout(tmp_path / "source", "abc", train="a\nb", val="c", trainval="a\nb\nc")
    return prepare(tmp_path / "source", tmp_path / "prepared").output


def test_locations_and_images(prepared, tmp_path):
    records = open_records(prepared, "train")
    expected = tf.data.TFRecordDataset(list(prepared.glob("train-*"))).as_numpy_iterator()
    assert [location.read() for location in records.locations] == list(expected)
    assert records.read_image(1) == (tmp_path / "source/JPEGImages/b.jpg").read_bytes()
    assert list_splits(prepared) == ["train", "trainval", "val"]
    assert len(open_records(prepared, ["trainval", "Valid"])) == 3
    with pytest.raises(InputError, match="no split 'test'.*train, trainval, val"):
        open_records(prepared, "test")


def test_reading_does_not_import_tensorflow(prepared):
    code = (
        "import sys; from tfrcnn.data.records.reader import open_records;"
        "print(len(open_records(sys.argv[1], 'train')), 'tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, prepared], text=True) == "2 False\n"


def test_paths_with_a_scheme_go_through_tensorflow(prepared):
    assert open_records(f"file://{prepared}", "val").read_image(0).startswith(b"\xff\xd8")
    assert len(open_records(f"file://{prepared}/train-*", "any")) == 2


@pytest.mark.parametrize(
    ("pattern", "change", "cause"),
    [
        ("train-*", None, "missing"),
        ("train-*", lambda content: content[:-1], "truncated"),
        ("train-*", lambda content: content[:999] + b"oops" + content[1003:], "corrupt"),
        ("manifest.json", lambda text: text.replace(b'"version": 1', b'"version": 9'), "version 9"),
        ("manifest.json", lambda text: text[:50], "corrupt"),
    ],
)
def test_corrupt_output_of_prepare_is_refused(prepared, pattern, change, cause):
    (path,) = prepared.glob(pattern)
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=f"{path.name}.*{cause}"):
        open_records(prepared, "train")


def test_whole_pixel_boxes_round_trip_exactly():
    rng = np.random.default_rng(0)
    for height, width in rng.integers(2, 12_000, (50, 2)).tolist():
        boxes = rng.integers(0, [height, width] * 2, (20, 4)).astype(np.float32)
        flags = rng.random((2, 20)) < 0.5
        annotation = Annotation("a", "a.jpg", height, width, boxes, np.ones(20, np.int32), *flags)
        fields = schema.parse_example(schema.serialize_example(annotation, JPEG, ["dog"]))
        np.testing.assert_array_equal(schema.scale_to_pixels(fields.boxes, height, width), boxes)
        np.testing.assert_array_equal([fields.difficult, fields.crowd], flags)


def test_reads_directory_file_and_pattern(tmp_path):
    write_records(tmp_path / "pascal_train.record-00000-of-00002", create_example(text=""))
    last = write_records(tmp_path / "pascal_train.record-00001-of-00002", create_example(2, "/m/1"))
    write_records(tmp_path / "valid.tfrecord", create_example(1, "Cat"))
    write_file(tmp_path / "pascal.pbtxt", LABEL_MAP)
    assert list_splits(tmp_path) == ["train", "val"]
    records = open_records(tmp_path, ["train", "val"])
    assert (records.class_names, list_object_names(records)) == (
        ("cat", "dog"),
        ["dog", "cat", "cat"],
    )
    assert records.annotations[0].boxes.tolist() == [[10, 6, 20, 30]]
    assert list_object_names(open_records(last, "any")) == ["cat"] and list_splits(last) == []
    assert len(open_records(tmp_path / "pascal_train.*", "any")) == 2
    last.unlink()
    with pytest.raises(InputError, match="only 1 of these shards"):
        open_records(tmp_path, "train")


def test_class_order_without_label_map_is_equal_across_splits(tmp_path):
    write_records(
        tmp_path / "train/pets.tfrecord", create_example(2, "ant"), create_example(1, "dog")
    )
    write_records(tmp_path / "valid/pets.tfrecord", create_example(2, "ant"))
    assert open_records(tmp_path, "val").class_names == ("dog", "ant")


def test_sources_are_merged_by_class_name(prepared, tmp_path):
    write_records(
        tmp_path / "foreign/train.record", create_example(1, "cat"), create_example(2, "dog")
    )
    records = open_records([prepared, tmp_path / "foreign"], "train")
    assert (records.class_names, list_object_names(records)) == (
        ("dog", "cat"),
        ["dog", "dog", "cat", "dog"],
    )


@pytest.mark.parametrize(
    ("record", "boxes", "warning"),
    [
        (create_example(size=(0, 0)), [[10, 6, 20, 30]], ""),
        (create_example(size=(80, 120)), [[10, 6, 20, 30]], "wrong size"),
        (create_example(box=(0, 0, 1.02, 1)), [[0, 0, 40, 60]], "clipped"),
        (create_example(box=(0.5, 0.5, 0.2, 0.9)), [], "left out"),
        (
            create_example(image=encode_image(create_noise_image(), orientation=6), size=(60, 40)),
            [[20, 15, 36, 30]],
            "EXIF",
        ),
    ],
    ids=["no size", "wrong size", "overshoot", "inverted", "rotated"],
)
def test_boxes_are_in_the_stored_pixels(tmp_path, caplog, monkeypatch, record, boxes, warning):
    monkeypatch.setattr("tfrcnn.data.records.validation.logger.handlers", [caplog.handler])
    (annotation,) = open_records(write_records(tmp_path / "a.record", record), "train").annotations
    assert (annotation.height, annotation.width, annotation.boxes.tolist()) == (40, 60, boxes)
    assert warning in caplog.text


INVALID_INPUTS = {
    "in 0..1": create_example(box=(10, 6, 20, 30)),
    "range from nan": create_example(box=(0, 0, np.nan, 1)),
    "1 boxes but 2 values": create_example(box=([0, 0], 0, 1, 1)),
    "Did you mean 'dog'": create_example(text="dogs"),
    "class 0 is not in": create_example(0, ""),
    "cannot decode TIFF": create_example(image=encode_image(create_noise_image(), "TIFF")),
    "not a tf.train.Example": b"\xff\xff",
    "lacks the Object Detection API's keys": b"",
}


@pytest.mark.parametrize("cause", INVALID_INPUTS)
def test_invalid_record_error_names_record_and_cause(tmp_path, cause):
    write_file(tmp_path / "label_map.pbtxt", LABEL_MAP)
    with pytest.raises(InputError, match=f"a.record, record 2.*{cause}"):
        open_records(
            write_records(tmp_path / "a.record", create_example(), INVALID_INPUTS[cause]), "train"
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[:-9], "truncated"),
        (lambda content: gzip.compress(content)[:-9], "corrupt gzip"),
        (lambda _: JPEG, "not a TFRecord file"),
        (lambda _: b"", "empty"),
    ],
)
def test_invalid_file_error_names_file_and_cause(tmp_path, change, cause):
    path = write_records(tmp_path / "a.record", create_example())
    with pytest.raises(InputError, match=f"a.record.*{cause}"):
        open_records(write_file(path, change(path.read_bytes())), "train")


def test_real_records():
    raccoons = open_records(shared_data("tfrecords/odapi_raccoon"), "test")
    raccoons.require_images()
    assert (len(raccoons), raccoons.class_names) == (40, ("raccoon",))
    without_pixels = open_records(shared_data("tfrecords/cvat_no_pixels"), "default")
    assert (len(without_pixels), len(without_pixels.class_names)) == (100, 20)


def test_records_without_pixels_open_but_cannot_be_trained_on(tmp_path):
    records = open_records(write_records(tmp_path / "a.record", create_example(image=b"")), "train")
    assert records.annotations[0].boxes.tolist() == [[10, 6, 20, 30]]
    with pytest.raises(InputError, match="a.record: 1 of 1 records hold no pixels"):
        records.require_images()


def add_features(record, kind, values_by_key):
    example = tf.train.Example.FromString(record)
    for key, values in values_by_key.items():
        getattr(example.features.feature[f"image/object/{key}"], kind).value[:] = values
    return example.SerializeToString()


def test_ids_keep_gaps_and_repeated_display_names_stay_distinct(tmp_path):
    items = [(1, "/m/1", "Mouse"), (4, "/m/4", "Mouse"), (9, "/m/9", "Cat")]
    lines = ["item {{ id: {} name: '{}' display_name: '{}' }}".format(*item) for item in items]
    write_file(tmp_path / "label_map.pbtxt", "\n".join(lines))
    examples = [create_example(1, "/m/4"), create_example(1, "Mouse"), create_example(9, "")]
    records = open_records(write_records(tmp_path / "train.record", *examples), "train")
    assert records.class_ids == (1, 4, 9) and records.has_explicit_class_ids
    assert list_object_names(records) == ["Mouse (4)", "Mouse (1)", "Cat"]


def test_labels_argument_replaces_label_map(prepared, tmp_path):
    records = open_records(prepared, "val", labels=write_file(tmp_path / "names.txt", "cat\nDog"))
    assert (records.class_names, list_object_names(records)) == (("cat", "Dog"), ["Dog"])


def test_group_of_is_crowd_and_zero_weight_is_difficult(tmp_path):
    examples = [
        add_features(create_example(), "int64_list", {"group_of": [1]}),
        add_features(create_example(), "float_list", {"weight": [0]}),
        add_features(create_example(), "float_list", {"weight": [0.5]}),
    ]
    records = open_records(write_records(tmp_path / "a.record", *examples), "train")
    flags = [(*annotation.crowd, *annotation.difficult) for annotation in records.annotations]
    assert flags == [(True, False), (False, True), (False, False)]


def test_png_masks_stay_aligned_after_dropped_box(tmp_path):
    mask = np.random.default_rng(0).random((40, 60)) < 0.5
    png = encode_image(Image.fromarray(mask.astype(np.uint8)), "PNG")
    record = create_example(box=([0.9, 0.1, 0.1], [0.1] * 3, [0.5] * 3, [0.5] * 3))
    record = add_features(record, "int64_list", {"class/label": [7] * 3})
    record = add_features(
        record, "bytes_list", {"class/text": [b"dog"] * 3, "mask": [png, b"", png]}
    )
    records = open_records(write_records(tmp_path / "a.record", record), "train")
    assert records.annotations[0].mask_indices.tolist() == [-1, 2]
    absent, present = records.read_masks(0)
    assert absent is None and (decode_mask(present) == mask).all()


def test_directory_without_split_names_is_read_whole(tmp_path):
    write_records(tmp_path / "shot01.tfrecord", create_example())
    write_records(tmp_path / "shot02.tfrecord", create_example(text="cat"))
    assert list_splits(tmp_path) == [] and len(open_records(tmp_path, "train")) == 2
    write_records(tmp_path / "eval.tfrecord", create_example())
    with pytest.raises(InputError, match="no split 'train'"):
        open_records(tmp_path, "train")


def test_only_subdirectory_with_records_is_read(prepared, tmp_path):
    assert len(open_records(tmp_path, "train")) == 2
    write_records(tmp_path / "other/train.record", create_example())
    with pytest.raises(InputError, match="one of its subdirectories.*other"):
        open_records(tmp_path, "train")


def test_compressed_records_are_read_from_one_lasting_copy(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "train.record.gz"), "GZIP") as writer:
        writer.write(create_example())
    path = open_records(tmp_path, "train").locations[0].path
    gc.collect()
    assert list(tf.data.TFRecordDataset(path).as_numpy_iterator())
    records = open_records(tmp_path, "train")
    assert records.locations[0].path == path and records.read_image(0) == JPEG
