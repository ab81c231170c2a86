"""One data set, written in each format as its tool writes it."""

import base64
import json
import shutil
import zipfile

import pytest

import tfrcnn
from data_prep import AnnotationSet, LabeledObject, Sample, archive, read_dataset
from data_prep.formats import registry
from tests.data_prep.format_writers import CLASSES, WRITERS, write_csv, write_retinanet_csv
from tests.data_prep.sources import (
    add_sample,
    format_voc_xml,
    get_prepare_error,
    list_objects,
    prepare_and_read,
    prepare_split_ids,
    write_file,
    write_image,
)

SPLITS = {"train": ["a", "empty"], "val": ["b"]}
OBJECTS = {
    "a": [("cat", 12, 5, 30, 20), ("кот 2", 0, 10, 60, 40)],
    "empty": [],
    "b": [("cat", 7.5, 2.5, 22.5, 30)],
}


def write_source(source, write_annotations):
    for split, stems in SPLITS.items():
        write_annotations(source / split, {stem: OBJECTS[stem] for stem in stems}, (60, 40))
        for stem in stems:
            write_image(source / split / f"{stem}.jpg")


@pytest.mark.parametrize(
    ("format_name", "write_annotations"), [*WRITERS.items(), ("CSV", write_retinanet_csv)]
)
def test_every_format_gives_same_records_from_directory_and_zip(
    source, format_name, write_annotations
):
    write_source(source, write_annotations)
    zip_path = shutil.make_archive(source.parent / "export", "zip", source.parent, source.name)
    for path in (source, source.parent / zip_path):
        summary, records = prepare_and_read(path)
        assert f"the format is {format_name}" in summary and "Left out" not in summary
        assert (records.class_names, records.class_ids) == (tuple(CLASSES), (1, 2))
        assert list_objects(records) == OBJECTS
        filenames = [annotation.filename for annotation in records.annotations]
        assert filenames == ["train/a.jpg", "train/empty.jpg", "val/b.jpg"]
        assert list_objects(read_dataset(path, "val")) == {"b": OBJECTS["b"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("write_annotations", WRITERS.values())
def test_byte_order_marks_and_crlf_give_same_objects(source, write_annotations, encoding):
    write_source(source, write_annotations)
    for path in {*source.glob("*/*")} - {*source.glob("*/*.jpg")}:
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert list_objects(read_dataset(source, list(SPLITS))) == OBJECTS


CSV_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"


@pytest.mark.parametrize(
    "text",
    [
        "Filename;Class;XMin;YMin;XMax;YMax\r\nb.jpg;cat;7,5;2,500;22,5;30\r\n;;;;;\r\n",
        'sep=,\nTitle\n\nimage, x_min, y_min, x2, y2, label\nb.jpg, "7,5", 2.5, 22.5, 30, cat',
        "\tfilename\tclass\tx1\ty1\tx2\ty2\r0\tC:\\old\\photos\\B.JPG\tcat\t7.5\t2.5\t22.5\t30\r",
        CSV_HEADER * 2 + "b,0,0,cat,7.5,2.5,22.5,3e1,,\n",
    ],
)
def test_csv_variants_give_same_objects(source, text):
    write_image(source / "images/b.jpg")
    write_file(source / "data/labels.csv", text)
    assert list_objects(read_dataset(source, "val")) == {"b": OBJECTS["b"]}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ('b.jpg,60,40,cat,"1,250",2,22,30', "line 2: xmin is '1,250', which is ambiguous"),
        ('b.jpg,60,40,cat,"1,5",2,1.250,30', "line 2: xmax is '1.250', which is ambiguous"),
        ("b.jpg,60,40,cat,7,5,2,5,22,5,30", "line 2: it has more cells"),
        ("b.jpg,60,40,cat,0.1,0.1,0.5,0.5", "in fractions of the image"),
        ("b.jpg,60,40,,7,2,22,30", "it has no class"),
        ("b.jpg,60,40,cat,7,2,22", "ymax is missing"),
        (",60,40,cat,7,2,22,30", "line 2: the file name is empty"),
        ("b.jpg,60,40,cat,7,2,22,30\nb.jpg,30,20,cat,7,2,22,30", "line 3: width and height differ"),
    ],
)
def test_invalid_csv_error_names_line_and_cause(source, rows, cause):
    write_image(source / "b.jpg")
    write_file(source / "labels.csv", CSV_HEADER + rows)
    assert cause in get_prepare_error(source)


def test_csv_file_names_give_splits(source):
    for split, stem in [("train", "a"), ("test", "b")]:
        write_image(source / f"images/{stem}.jpg")
        write_file(source / f"{split}_labels.csv", f"{CSV_HEADER}{stem}.jpg,60,40,cat,7,2,22,30")
    assert prepare_split_ids(source) == {"train": ["a"], "test": ["b"]}


def test_cvat_reads_subsets_rotation_and_reports_other_shapes(source):
    shapes = (
        '<box label="cat" xtl="20" ytl="15" xbr="40" ybr="25" rotation="90"/>'
        '<ellipse label="cat" cx="30" cy="20" rx="10" ry="5"/><points label="cat" points="1,2"/>'
    )
    images = "".join(
        f'<image name="frame_0" subset="{subset}" width="60" height="40">{shapes}</image>'
        for subset in ("Train", "Validation")
    )
    write_file(source / "annotations.xml", f"<annotations>{images}</annotations>")
    write_image(source / "images/Train/frame_0.PNG")
    write_image(source / "images/Validation/frame_0.PNG")
    dataset = read_dataset(source, "val")
    assert dataset.annotations[0].filename == "images/Validation/frame_0.PNG"
    assert list_objects(dataset) == {"frame_0": [("cat", 25, 10, 35, 30), ("cat", 20, 15, 40, 25)]}
    assert "Left out: <points> annotations" in prepare_and_read(source)[0]


def test_labelme_reads_circles_and_embedded_images(source, tmp_path):
    image = write_image(tmp_path / "original.jpg").read_bytes()
    circle = {"label": "cat", "points": [[30, 20], [33, 24]], "shape_type": "circle"}
    line = circle | {"shape_type": "line"}
    document = {"shapes": [circle, line], "imageData": base64.b64encode(image).decode()}
    write_file(source / "train/a.json", json.dumps(document))
    summary, records = prepare_and_read(source)
    assert list_objects(records) == {"a": [("cat", 25, 15, 35, 25)]}
    assert records.read_image(0) == image and "Left out: line annotations" in summary
    assert [path.name for path in source.rglob("*.*")] == ["a.json"]


def test_create_ml_file_named_after_its_image_is_not_a_split(source):
    for stem in ("test_1", "train_1"):
        write_image(source / f"{stem}.jpg")
        annotation = {"label": "cat", "coordinates": {"x": 9, "y": 9, "width": 4, "height": 4}}
        entry = {"imagefilename": f"{stem}.jpg", "annotation": [annotation]}
        write_file(source / f"{stem}.json", json.dumps([entry]))
    assert list(prepare_split_ids(source)) == ["train", "val"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.txt",
            "Car 0.00 0 1.85 387.63 181.54 423.81 203.12 1.67 1.87 3.69 -16.5 2.3 58.4 1.5",
            "KITTI",
        ),
        ("a.txt", "gsd:0.1\n10 10 20 10 20 20 10 20 plane 0", "DOTA"),
        ("a.txt", "684,8,273,116,0,0,0,0", "VisDrone"),
        ("via.json", '{"a.jpg1": {"regions": [{"shape_attributes": {}}]}}', "VGG Image Annotator"),
        ("tasks.json", '[{"annotations": [{"result": [{"from_name": "x"}]}]}]', "Label Studio"),
        ("annotations.xml", '<annotations><meta/><track id="0"/></annotations>', "CVAT for video"),
        ("boxes.csv", "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax", "Open Images"),
        ("boxes.csv", "filename,class,xmin,ymin", "lacks one of the columns"),
        ("boxes.json", "// a comment\n{}", "does not start like its file type"),
        ("export.tar", "", "Unpack it first"),
        ("train.record", "", "need no conversion"),
    ],
)
def test_unsupported_format_is_named(source, name, content, expected):
    write_image(source / "a.jpg")
    write_file(source / name, content)
    message = get_prepare_error(source)
    assert name in message and expected in message


def test_empty_file_beside_valid_ones_is_an_error(source):
    write_source(source, WRITERS["LabelMe JSON"])
    write_file(source / "val/b.json", "")
    assert "b.json is empty" in get_prepare_error(source)


def test_second_format_is_reported_and_can_be_selected(source):
    add_sample(source, "b")
    write_csv(source, {"b": OBJECTS["b"]}, (60, 40))
    assert "also found CSV" in prepare_and_read(source)[0]
    assert list_objects(read_dataset(source / "_annotations.csv", "val")) == {"b": OBJECTS["b"]}


def test_zip_errors_name_the_member_and_nothing_escapes(source):
    path = source / "export.zip"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("train\\a.xml", format_voc_xml())
        file.writestr("../../escaped.txt", "text")
    assert f"{path}/train/a.xml: no image" in get_prepare_error(path)
    assert not list(source.parent.rglob("escaped.txt"))
    assert "corrupt zip archive" in get_prepare_error(write_file(path, path.read_bytes()[:-30]))


def test_zip_over_compression_limit_is_refused(source, monkeypatch):
    monkeypatch.setattr(archive, "_UNCHECKED_BYTES", 1000)
    with zipfile.ZipFile(source / "export.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a.xml", " " * 1_000_000)
    assert "over the limit of 200 times" in get_prepare_error(source / "export.zip")


def test_registered_format_is_prepared_and_evaluated(source, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered_formats", {})  # undoes the registration afterwards

    def read_sample(path, tree):
        name, *box = tree.read_text(path).split()
        return Sample(
            str(path), path.with_suffix(".jpg"), [LabeledObject(name, tuple(map(float, box)))]
        )

    tfrcnn.register_annotation_format(
        "box files",
        find_files=lambda tree: tree.find_files(".box"),
        read_annotations=lambda paths, tree: AnnotationSet([read_sample(p, tree) for p in paths]),
    )
    write_image(source / "b.jpg")
    write_file(source / "b.box", "cat 7.5 2.5 22.5 30")
    summary, records = prepare_and_read(source)
    assert "the format is box files" in summary and list_objects(records) == {"b": OBJECTS["b"]}
    result = {"image_id": "b", "category_id": 1, "bbox": [7.5, 2.5, 15, 27.5], "score": 0.9}
    detections = write_file(tmp_path / "results.json", json.dumps([result]))
    assert tfrcnn.evaluate(source, detections=detections).map == pytest.approx(1)
