import os

import pytest

from data_prep import read_dataset
from data_prep.splitting.layout import find_directory_splits, find_file_splits
from tests.data_prep.sources import (
    add_sample,
    format_voc_xml,
    get_prepare_error,
    prepare_and_read,
    write_coco,
    write_file,
    write_image,
)


@pytest.mark.parametrize(
    ("annotation", "names", "images"),
    [
        ("all.json", ["batch_1/1.jpg", "batch_1/2.jpg"], ["batch_1/1.jpg", "other/2.jpg"]),
        ("all.json", ["batch_1/2.jpg"], ["batch_2/2.jpg"]),
        ("all.json", ["north/1.jpg", "south/2.jpg"], ["north/1.jpg", "north/2.jpg"]),
        (
            "all.json",
            ["north/day/1.jpg", "north/day/2.jpg"],
            ["north/day/1.jpg", "south/day/2.jpg"],
        ),
        ("all.json", ["train/2.jpg"], ["val/2.jpg"]),
        ("annotations/train.json", ["1.jpg", "2.jpg"], ["train/1.jpg", "val/2.jpg"]),
        ("north/all.json", ["1.jpg", "2.jpg"], ["north/images/1.jpg", "south/images/2.jpg"]),
    ],
)
def test_homonym_does_not_replace_missing_image(source, annotation, names, images):
    write_coco(source / annotation, names)
    for image in images:
        write_image(source / image)
    message = get_prepare_error(source)
    assert "1 error(s)" in message and f"{names[-1]}: no such file" in message
    assert images[-1] in message


@pytest.mark.parametrize(
    ("annotation", "name", "image"),
    [
        ("all.json", "C:\\Users\\me\\Desktop\\a.jpg", "photos/a.jpg"),
        ("all.json", "/data/upload/1/A.JPG", "images/a.jpg"),
        ("annotations/all.json", "../batch_1/a.jpg", "images/batch_1/a.jpg"),
        ("all.json", "/mnt/project/batch_1/a.jpg", "batch_1/a.jpg"),
        ("annotations/val.json", "a.jpg", "train2017/a.jpg"),
    ],
)
def test_stale_path_finds_its_image(source, annotation, name, image):
    write_coco(source / annotation, [name])
    write_image(source / image)
    assert read_dataset(source, "val").annotations[0].filename == image


@pytest.mark.parametrize("directories", [("validation", "train"), ("batch_1", "batch_2")])
def test_xml_error_names_image_in_other_directory(source, directories):
    own_directory, other_directory = (source / name for name in directories)
    add_sample(other_directory, "a")
    write_file(own_directory / "b.xml", format_voc_xml())
    assert f"{write_image(other_directory / 'b.jpg')} has its name" in get_prepare_error(source)


def test_xml_without_suffix_is_read(source):
    write_file(source / "Annotation/n01-dog/n01_7", format_voc_xml())
    write_image(source / "Images/n01-dog/n01_7.jpg")
    assert prepare_and_read(source)[1].annotations[0].filename == "Images/n01-dog/n01_7.jpg"


def test_file_names_keep_their_bytes_and_are_escaped_in_messages(source):
    stem = os.fsdecode(b"caf\xe9\x1b[31m\n")
    write_file(source / f"{stem}.xml", format_voc_xml(size=None))
    write_file(source / f"{stem}.jpg", write_image(source / "unlabeled.jpg").read_bytes())
    summary, records = prepare_and_read(source, report=source.parent / "report.html")
    assert records.annotations[0].filename == f"{stem}.jpg"
    assert r"caf\udce9\x1b[31m\n.xml" in summary
    (source / f"{stem}.jpg").unlink()
    assert get_prepare_error(source).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "expected",
    [
        {"test tube": None, "train station": None, "sink": None, "crash_test": None},
        {"train2017": "train", "Validation Images": "val", "obj_test_data": "test"},
        {"cars_train": "train", "cars_test": "test", "test_tubes": None},
        {"train/test tube": "train", "test tube/valid": "val"},
    ],
)
def test_directory_is_split_only_if_name_is_unambiguous(expected):
    splits = find_directory_splits(tuple(name.split("/")) for name in expected)
    assert {"/".join(directory): split for directory, split in splits.items()} == expected


@pytest.mark.parametrize(
    "expected",
    [
        {"test_tubes": None},
        {"pets_train_labels": "train"},
        {"train_cars": "train", "val_cars": "val"},
    ],
)
def test_file_is_split_only_if_name_is_unambiguous(tmp_path, expected):
    splits = find_file_splits([tmp_path / f"{stem}.json" for stem in expected])
    assert {path.stem: split for path, split in splits.items()} == expected
