import pytest

from data_prep import read_dataset
from tests.data_prep.sources import (
    get_prepare_error,
    list_objects,
    prepare_and_read,
    prepare_split_ids,
    write_file,
    write_image,
)

LABEL = "1 0.25 0.5 0.2 0.25\n"
EXPECTED_OBJECTS = [("dog", 9, 15, 21, 25)]
NAMES = "names: [cat, dog]\n"


def add_labeled_image(source, name, label=LABEL, **options):
    """Writes an image, and its label file where Ultralytics looks for it."""
    write_image(source / f"{name}.jpg", **options)
    write_file(source / f"{name.replace('images', 'labels')}.txt", label)


@pytest.mark.parametrize(
    "label",
    [
        "\ufeff\r\n1.0\t0.25  0.5 2e-1 .25 \r\n\r\n",
        "1 0,25 0,5 0,2 0,250",
        "1;0,25;0,5;0,2;0,25;",
        "1,0.25,0.5,0.2,0.25",
        "1, 0.25, 0.5, 0.2, 0.25",
        "1 0.25 0.5 0.2 0.25 0.93",
        "1 0.15 0.375 0.35 0.375 0.25 0.625",
    ],
)
def test_label_variants_give_same_box(source, label):
    write_file(source / "data.yaml", NAMES)
    add_labeled_image(source, "images/a", label)
    assert list_objects(read_dataset(source, "val")) == {"a": EXPECTED_OBJECTS}


def test_keypoints_after_the_box_are_ignored(source):
    write_file(source / "data.yaml", NAMES + "kpt_shape: [2, 3]")
    add_labeled_image(source, "images/a", "1 0.25 0.5 0.2 0.25 0.9 0.9 2 0 0 0")
    assert list_objects(read_dataset(source, "val")) == {"a": EXPECTED_OBJECTS}


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("2 0.5 0.5 0.2 0.2", "line 2: expected a class index from 0 to 1"),
        ("1 30 20 10 10", "line 2: expected fractions of the image"),
        ("1 0.5 0.5 0.2", "line 2: expected a class index, then"),
        ("1 0.5 0.5 -0.2 0.2", "line 2: expected a width and height"),
        ("dog 0.5 0.5 0.2 0.2", "line 2: value 1 is 'dog'"),
        ("1 0.5 nan 0.2 0.2", "line 2: value 3 is 'nan'"),
    ],
)
def test_invalid_label_error_names_line_and_cause(source, label, cause):
    write_file(source / "data.yaml", NAMES)
    add_labeled_image(source, "images/a", LABEL + label)
    assert f"a.txt, {cause}" in get_prepare_error(source)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("data.yaml", "names:\n  1: no\n  0: 007\n", ("007", "no")),
        ("obj.names", "background\r\ndog\r\n", ("background", "dog")),
        ("labels/classes.txt", "# my classes\nmouse\nmouse\n", ("mouse (1)", "mouse (2)")),
    ],
)
def test_class_list_keeps_every_index(source, name, text, expected):
    write_file(source / name, text)
    add_labeled_image(source, "images/a")
    dataset = read_dataset(source, "val")
    assert dataset.class_names == expected and dataset.annotations[0].classes.tolist() == [2]


def test_missing_class_list_is_replaced_by_labels_flag(source, tmp_path):
    add_labeled_image(source, "images/a")
    assert "no data.yaml, obj.names or classes.txt" in get_prepare_error(source)
    _, records = prepare_and_read(source, labels=write_file(tmp_path / "names.txt", "cat\ndog"))
    assert list_objects(records) == {"a": EXPECTED_OBJECTS}


def test_each_directory_uses_its_own_class_list(source):
    for directory, names in [("day1", "cat\ndog"), ("day2", "dog\ncat")]:
        write_file(source / directory / "classes.txt", names)
        add_labeled_image(source, f"{directory}/{directory}")
    objects = list_objects(read_dataset(source, "val"))
    assert (objects["day1"][0][0], objects["day2"][0][0]) == ("dog", "cat")
    write_file(source / "day1/obj.names", "ant\nbee")
    assert "list different classes" in get_prepare_error(source)


@pytest.mark.parametrize(
    "entries",
    [
        "path: /content/gone\ntrain: first/images\nval: second/images\ntest:  # none",
        "train: ../first/images\nval: ../second/images\ntest: ../test/images",
        "train: [D:\\sets\\first\\images\\]\nvalid: second",
        "train: lists/one.txt\nval: /home/me/lists/two.txt",
    ],
)
def test_data_yaml_gives_splits_despite_stale_paths(source, entries):
    write_file(source / "data.yaml", NAMES + entries)
    write_file(source / "lists/one.txt", "./first/images/a.jpg")
    write_file(source / "lists/two.txt", "/home/me/second/images/a.jpg")
    add_labeled_image(source, "first/images/a")
    add_labeled_image(source, "second/images/a")
    expected = {"train": ["first/images/a.jpg"], "val": ["second/images/a.jpg"]}
    assert prepare_split_ids(source) == expected
    assert len(read_dataset(source / "data.yaml", "val")) == 1


def test_equal_train_and_val_entries_are_not_splits(source):
    write_file(source / "data.yaml", NAMES + "train: images/train\nval: images/train")
    add_labeled_image(source, "images/train/a")
    add_labeled_image(source, "images/train/b")
    assert [len(ids) for ids in prepare_split_ids(source).values()] == [1, 1]


def test_image_without_label_file_is_background_only_in_labeled_split(source):
    write_file(source / "data.yaml", NAMES + "train: images/train\ntest: images/test")
    add_labeled_image(source, "images/train/a")
    write_image(source / "images/train/background.jpg")
    write_image(source / "images/test/unlabeled.jpg")
    assert prepare_split_ids(source) == {"train": ["a", "background"]}


def test_darknet_lists_give_splits(source):
    write_file(source / "data/obj.names", "cat\ndog")
    for stem in "abc":
        add_labeled_image(source, f"data/obj/{stem}")
    write_file(source / "data/train.txt", "build/darknet/data/obj/a.jpg")
    write_file(source / "data/valid.txt", "data/obj/b.jpg")
    assert prepare_split_ids(source) == {"train": ["a"], "val": ["b"]}


def test_ultralytics_labels_refer_to_upright_pixels(source):
    write_file(source / "data.yaml", NAMES)
    add_labeled_image(source, "images/a", orientation=6)
    assert list_objects(read_dataset(source, "val")) == {"a": [("dog", 6, 22.5, 14, 37.5)]}
