import pytest

from tests.data_prep.sources import (
    add_sample,
    add_voc_layout,
    create_noise_image,
    encode_image,
    format_voc_xml,
    get_prepare_error,
    prepare_and_read,
    prepare_split_ids,
    write_file,
)


def test_devkit_merges_years_and_ignores_per_class_lists(source):
    add_voc_layout(source / "VOC2007", "abc", trainval="a\nb", test="c", dog_val="a -1\nb  1")
    add_voc_layout(source / "VOC2012", "de", trainval="d")
    write_file(source / "VOC2012/ImageSets/Segmentation/train.txt", "e")
    write_file(
        source / "VOC2012/SegmentationClass/d.png", encode_image(create_noise_image(), "PNG")
    )
    assert prepare_split_ids(source) == {"trainval": ["a", "b", "d"], "test": ["c"]}
    assert "in no split list (1)" in prepare_and_read(source)[0]


@pytest.mark.parametrize(
    "text",
    [
        "a.1\r\nb 1\r\n\r\n",
        "\ufeff a.1 \r\tb 1",
        "a.1\nb 1\n".encode("utf-16"),
        "A.1\nB 1\nA.1",
        "a.1.JPG\nb 1.jpg",
        "C:\\data\\JPEGImages\\a.1.jpg\n./JPEGImages/b 1.jpg",
        "JPEGImages/a.1.jpg Annotations/a.1.xml\n# a remark\nb 1",
        "a.1 1\nb 1 -1",
    ],
)
def test_split_list_variants_give_same_splits(source, text):
    add_voc_layout(source, ["a.1", "b 1", "b"], Train=text, Validation="b")
    assert prepare_split_ids(source) == {"train": ["a.1", "b 1"], "val": ["b"]}


def test_vott_has_only_per_class_lists(source):
    add_voc_layout(
        source, "abc", dog_train="a.jpg 1\nb.jpg -1", cat_train="a.jpg -1", dog_val="c.jpg 1"
    )
    write_file(
        source / "pascal_label_map.pbtxt", "item { id: 1 name: 'dog' } item { id: 2 name: 'cat' }"
    )
    assert prepare_split_ids(source) == {"train": ["a", "b"], "val": ["c"]}
    assert prepare_and_read(source)[1].class_names == ("dog", "cat")


def test_cvat_default_subset_is_not_a_split(source):
    stems = [f"video{index}/space" for index in range(5)]
    add_voc_layout(source, stems, default="\n".join(stems))
    write_file(
        source / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,2,3::"
    )
    splits = prepare_split_ids(source)
    assert sorted(splits["train"] + splits["val"]) == [f"JPEGImages/{stem}.jpg" for stem in stems]
    assert prepare_and_read(source)[1].class_names == ("dog",)


def test_splits_come_from_directory_names(source):
    for directory, stem in [("train", "a"), ("Valid", "b"), ("test", "c"), ("old", "d")]:
        add_sample(source / directory, stem)
    assert prepare_split_ids(source) == {"train": ["a"], "val": ["b"], "test": ["c"]}
    assert "outside the given splits" in prepare_and_read(source)[0]


def test_class_directory_named_train_is_not_a_split(source):
    for name in ("train", "car", "bus"):
        add_sample(source / name, name)
    assert sorted(sum(prepare_split_ids(source).values(), [])) == ["bus", "car", "train"]


def test_list_line_without_annotation_is_an_error(source):
    add_voc_layout(source, "a", train="a\nlost")
    assert "train.txt: 'lost' matches 0 files" in get_prepare_error(source)


def test_drawn_splits_are_seeded_and_keep_duplicates_together(source):
    for index in range(20):
        add_sample(
            source, f"{index // 2}-{index % 2}", image=encode_image(create_noise_image(index // 2))
        )
    draws = [prepare_split_ids(source, seed=seed) for seed in (0, 0, 1, 2)]
    assert draws[0] == draws[1] != draws[2]
    for splits in draws:
        train_images, val_images = ({name[0] for name in names} for names in splits.values())
        assert val_images and train_images.isdisjoint(val_images)
    assert "no split was given" in prepare_and_read(source)[0]
    assert list(prepare_split_ids(source, val_share=0)) == ["train"]


def test_overlap_is_found_by_content(source):
    add_sample(source / "train", "a", image=encode_image(create_noise_image()))
    add_sample(source / "test", "copy", image=encode_image(create_noise_image()))
    assert "Check: test and train overlap" in prepare_and_read(source)[0]


def test_images_are_paired_by_name_before_the_filename_tag(source):
    add_sample(source, "a", format_voc_xml([("a", 1, 1, 9, 9)], filename="b.jpg"), suffix=".JPEG")
    add_sample(source, "b", format_voc_xml([("b", 1, 1, 9, 9)]), suffix=".unusual")
    write_file(
        source / "renamed.xml", format_voc_xml([("c.v2", 1, 1, 9, 9)], filename="C:\\x\\c.v2")
    )
    write_file(source / "elsewhere/d.jpg.xml", format_voc_xml([("d", 1, 1, 9, 9)]))
    for name in ("c.v2.png", "photos/D.jpg", "unlabeled.jpg"):
        write_file(source / name, encode_image(create_noise_image(name)))
    write_file(source / "._a.xml", b"\0\5\x16\7")
    (source / "loop").symlink_to(source)
    summary, records = prepare_and_read(source)
    pairs = {
        annotation.image_id: records.class_names[annotation.classes[0] - 1]
        for annotation in records.annotations
    }
    assert pairs == {"a": "a", "b": "b", "c.v2": "c.v2", "D": "d"}
    assert "stale image name" in summary
    assert f"without an annotation (1)\n    {source / 'unlabeled.jpg'}" in summary


def test_ambiguous_pairs_are_errors(source):
    add_sample(source / "train", "twice")
    write_file(source / "train/twice.png", encode_image(create_noise_image(), "PNG"))
    write_file(source / "train/1.xml", format_voc_xml())
    write_file(source / "test/1.jpg", encode_image(create_noise_image()))
    for name in ("x", "y"):
        write_file(source / f"test/{name}.xml", format_voc_xml(filename="1.jpg"))
    message = get_prepare_error(source)
    assert "twice.xml: matches" in message and "1.xml: no image" in message
    assert "1.jpg: labeled by" in message


def test_typos_are_reported_but_not_merged(source):
    names = ["person", "person", "persn", "Person", "dog", "dgo", "cat", "car", "tag1", "tag2"]
    add_sample(source, "a", format_voc_xml([(name, 1, 1, 9, 9) for name in names]))
    summary, records = prepare_and_read(source)
    assert set(records.class_names) == set(names)
    assert "'persn' looks like a typo of 'person'" in summary
    assert "'Person' looks like a typo of 'person'" in summary
    assert summary.count("like a typo") == 3


def test_label_file_fixes_order_and_spelling(source, tmp_path):
    labels = write_file(tmp_path / "classes.txt", "\ufeffzebra \r\n\r\nDog\r\n")
    add_sample(source, "a")
    _, records = prepare_and_read(source, labels=labels)
    assert records.class_names == ("zebra", "Dog")
    assert records.annotations[0].classes.tolist() == [2]
    add_sample(source, "b", format_voc_xml([("zebar", 1, 1, 9, 9)]))
    assert "Did you mean 'zebra'" in get_prepare_error(source, labels=labels)
