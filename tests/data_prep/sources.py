"""Writers of small sources, and functions that run `prepare` on them."""

import io
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfrcnn import prepare
from tfrcnn.data.records.reader import list_splits, open_records
from tfrcnn.utils.errors import InputError

DOG = ("dog", 11, 6, 30, 20)  # name, xmin, ymin, xmax, ymax
DOG_BOX = [5, 10, 20, 30]  # the same as y1, x1, y2, x2


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def encode_image(image, image_format="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def create_noise_image(seed=0, width=60, height=40):
    rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
    return Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))


def format_voc_object(name, xmin, ymin, xmax, ymax, extra=""):
    corners = f"<xmin>{xmin}</xmin><ymin>{ymin}</ymin><xmax>{xmax}</xmax><ymax>{ymax}</ymax>"
    return f"<object><name>{name}</name>{extra}\n<bndbox>{corners}</bndbox></object>\n"


def format_voc_xml(objects=(DOG,), size=(60, 40), filename=""):
    body = "".join(
        entry if isinstance(entry, str) else format_voc_object(*entry) for entry in objects
    )
    declared = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>\n<filename>{filename}</filename>{declared}\n{body}</annotation>\n"


def add_sample(directory, stem, xml=None, image=None, suffix=".jpg"):
    """An image with its XML beside it."""
    write_file(
        directory / f"{stem}{suffix}", image or encode_image(create_noise_image(directory / stem))
    )
    write_file(directory / f"{stem}.xml", xml or format_voc_xml())


def add_voc_layout(root, stems, **lists):
    for stem in stems:
        write_file(
            root / "JPEGImages" / f"{stem}.jpg", encode_image(create_noise_image(root / stem))
        )
        write_file(root / "Annotations" / f"{stem}.xml", format_voc_xml())
    for name, text in lists.items():
        write_file(root / "ImageSets" / "Main" / f"{name}.txt", text)


def prepare_and_read(source, **options):
    """The summary's text, and the records of all splits."""
    output = source.parent / "records"
    summary = prepare(source, output, **options)
    return str(summary), open_records(output, list_splits(output))


def prepare_split_ids(source, **options):
    output = prepare(source, source.parent / "records", **options).output
    return {
        split: sorted(annotation.image_id for annotation in open_records(output, split).annotations)
        for split in list_splits(output)
    }


def get_prepare_error(source, **options):
    """The message of a run that has to stop and write nothing."""
    before = set(source.parent.iterdir())
    with pytest.raises(InputError) as raised:
        prepare(source, source.parent / "records", **options)
    assert set(source.parent.iterdir()) == before
    return str(raised.value)


def write_image(path, **options):
    return write_file(path, encode_image(create_noise_image(path.name), **options))


def write_coco(
    path, file_names, annotations=None, categories=({"id": 1, "name": "dog"},), size=(60, 40)
):
    """Writes a COCO file. By default, each image has one object of category 1."""
    images = [
        {"id": index, "file_name": name, "width": size[0], "height": size[1]}
        for index, name in enumerate(file_names)
    ]
    if annotations is None:
        annotations = [
            {"image_id": image["id"], "category_id": 1, "bbox": [10, 5, 20, 15]} for image in images
        ]
    document = {"images": images, "categories": categories, "annotations": annotations}
    return write_file(path, json.dumps(document))


def list_objects(dataset):
    """Returns the class name and x1, y1, x2, y2 of each object, by the image's stem."""
    return {
        Path(annotation.filename).stem: [
            (dataset.class_names[class_index - 1], *box[[1, 0, 3, 2]].astype(float).round(2))
            for class_index, box in zip(annotation.classes, annotation.boxes, strict=True)
        ]
        for annotation in dataset.annotations
    }
