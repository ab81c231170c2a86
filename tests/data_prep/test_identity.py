"""Class ids, splits and COCO ids survive reruns and the way through records."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import tfrcnn
from data_prep.splitting.assignment import ImageIdentity, draw_splits
from tests.data_prep.sources import (
    DOG,
    add_sample,
    format_voc_xml,
    prepare_and_read,
    prepare_split_ids,
    write_coco,
    write_file,
    write_image,
)
from tfrcnn.data.records.reader import open_records

VERSION_1_RECORDS = Path(__file__).parents[1] / "compatibility/version_1/records"


def prepare_class_ids(source, names, **options):
    add_sample(source, "a", format_voc_xml([(name, *DOG[1:]) for name in names]))
    _, records = prepare_and_read(source, **options)
    [annotation] = records.annotations
    assert [records.class_names[index - 1] for index in annotation.classes] == names
    return dict(zip(records.class_names, records.class_ids, strict=True))


def test_rerun_keeps_class_ids_and_reserves_removed_ones(source):
    assert prepare_class_ids(source, ["dog", "cat"]) == {"cat": 1, "dog": 2}
    assert prepare_class_ids(source, ["dog", "ant", "cat"]) == {"cat": 1, "dog": 2, "ant": 3}
    assert prepare_class_ids(source, ["dog", "bee"]) == {"dog": 2, "bee": 4}
    assert prepare_class_ids(source, ["cat", "dog"]) == {"cat": 1, "dog": 2}
    assert not open_records(source.parent / "records", "train").has_explicit_class_ids
    assert prepare_class_ids(source, ["unrelated"]) == {"unrelated": 1}


def test_rerun_keeps_class_ids_of_version_1_records(source):
    shutil.copytree(VERSION_1_RECORDS, source.parent / "records")
    assert prepare_class_ids(source, ["arrow", "square"]) == {"square": 2, "arrow": 4}


def test_label_map_sets_ids_and_reports_changes(source, tmp_path):
    prepare_class_ids(source, ["cat", "dog"])
    text = "item { id: 7 name: 'cat' } item { id: 2 name: 'dog' }"
    summary, records = prepare_and_read(source, labels=write_file(tmp_path / "ids.pbtxt", text))
    assert "cat: 1 to 7" in summary
    assert records.class_ids == (2, 7) and records.has_explicit_class_ids
    assert prepare_class_ids(source, ["ant", "cat"]) == {"cat": 7, "ant": 8}


def create_identities(count):
    return [
        ImageIdentity(f"{index}.jpg", hashlib.sha256(bytes(index)).hexdigest())
        for index in range(count)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_drawn_split_is_independent_of_other_images(seed):
    images = create_identities(1000)
    splits = draw_splits(images, 0.2, seed, previous_splits={})
    assert draw_splits(images[:50], 0.2, seed, previous_splits={}) == splits[:50]
    assert 160 < splits.count("val") < 240
    assert sorted(draw_splits(images[:2], 0.2, seed, previous_splits={})) == ["train", "val"]


def test_augmented_copies_share_a_split():
    copies = [
        ImageIdentity(f"frame{index // 3}_jpg.rf.{digest[:32]}.jpg", digest)
        for index, (_, digest) in enumerate(create_identities(300))
    ]
    splits = draw_splits(copies, 0.5, 0, previous_splits={})
    assert splits[0::3] == splits[1::3] == splits[2::3] and len(set(splits)) == 2
    assert draw_splits(copies[2::3], 0.5, 0, previous_splits={}) == splits[2::3]


def test_rerun_keeps_splits_of_edited_images(source):
    for index in range(8):
        add_sample(source, f"old{index}")
    before = prepare_split_ids(source, val_share=0.5)
    for index in range(8):
        write_image(source / f"old{index}.jpg")  # other content
        add_sample(source, f"new{index}")
    after = prepare_split_ids(source, val_share=0.5)
    assert all(set(before[split]) <= set(after[split]) for split in before)
    assert "drawn again" in prepare_and_read(source, val_share=0.5, seed=1)[0]


def test_images_without_split_are_counted_beside_given_val(source):
    add_sample(source / "images", "a")
    add_sample(source / "validation_images", "b")
    assert prepare_split_ids(source) == {"train": ["a"], "val": ["b"]}
    assert "assigned 1 images without a split to train" in prepare_and_read(source)[0]


def test_records_and_proposals_keep_coco_identity(source, tmp_path, monkeypatch):
    categories = [{"id": 18, "name": "dog"}, {"id": 3, "name": "car"}]
    annotation = {"image_id": 42, "category_id": 18, "bbox": [10, 5, 20, 15], "area": 123.5}
    segmented = annotation | {"area": None, "segmentation": [[10, 5, 30, 5, 30, 20]]}
    path = write_coco(source / "val.json", ["a.jpg", "b.jpg"], [annotation, segmented], categories)
    document = json.loads(path.read_text())
    document["images"][0]["id"], document["images"][1]["id"] = 42, "007"
    write_file(path, json.dumps(document))
    write_image(source / "a.jpg")
    write_image(source / "b.jpg")
    _, prepared = prepare_and_read(source)
    monkeypatch.setattr("tfrcnn.api.propose.selective_search", lambda *_: [[0.0, 0, 9, 9]])
    tfrcnn.propose(tmp_path / "records", tmp_path / "proposed")
    for records in (prepared, open_records(tmp_path / "proposed", "val")):
        assert records.class_ids == (3, 18) and records.coco_category_ids == {"car": 3, "dog": 18}
        assert [annotation.coco_id for annotation in records.annotations] == [42, "007"]
        assert records.annotations[0].areas.tolist() == [123.5, 300]
        assert [mask is not None for mask in records.read_masks(0)] == [False, True]


def test_coco_ids_from_0_keep_their_order_across_files(source):
    categories = [{"id": index, "name": name} for index, name in enumerate(["zebra", "ant"])]
    for split, category_id in [("train", 1), ("val", 0)]:
        annotation = {"image_id": 0, "category_id": category_id, "bbox": [10, 5, 20, 15]}
        write_coco(source / f"{split}.json", [f"{split}.jpg"], [annotation], categories)
        write_image(source / f"{split}.jpg")
    _, records = prepare_and_read(source)
    assert (records.class_names, records.class_ids) == (("zebra", "ant"), (1, 2))
    assert records.coco_category_ids == {"zebra": 0, "ant": 1}
