"""Writes annotations in each format as its labeling tool does, independently of `data_prep`.

Each writer takes a directory, the objects (class name, x1, y1, x2, y2) by the stem of their JPEG
image, and the width and height of all images.
"""

import json

from tests.data_prep.sources import format_voc_xml, write_coco, write_file

CLASSES = ["cat", "кот 2"]


def write_voc(directory, objects_by_stem, size):
    for stem, objects in objects_by_stem.items():
        one_based = [(name, x1 + 1, y1 + 1, x2, y2) for name, x1, y1, x2, y2 in objects]
        write_file(directory / f"{stem}.xml", format_voc_xml(one_based, size))


def write_coco_json(directory, objects_by_stem, size):
    annotations = [
        {
            "image_id": index,
            "category_id": CLASSES.index(name) + 1,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
        }
        for index, objects in enumerate(objects_by_stem.values())
        for name, x1, y1, x2, y2 in objects
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASSES, 1)]
    names = [f"{stem}.jpg" for stem in objects_by_stem]
    write_coco(directory / "_annotations.coco.json", names, annotations, categories, size)


def write_yolo(directory, objects_by_stem, size):
    width, height = size
    write_file(directory / "classes.txt", "\n".join(CLASSES))
    for stem, objects in objects_by_stem.items():
        lines = [
            f"{CLASSES.index(name)} {(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
            f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}\n"
            for name, x1, y1, x2, y2 in objects
        ]
        write_file(directory / f"{stem}.txt", "".join(lines))


def write_csv(directory, objects_by_stem, size):
    lines = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
    for stem, objects in objects_by_stem.items():
        lines += [",".join(map(str, [f"{stem}.jpg", *size, *row])) for row in objects or [[""] * 5]]
    write_file(directory / "_annotations.csv", "\n".join(lines))


def write_retinanet_csv(directory, objects_by_stem, size):
    lines = [
        ",".join(map(str, [f"{stem}.jpg", *box, name]))
        for stem, objects in objects_by_stem.items()
        for name, *box in objects or [[""] * 5]
    ]
    write_file(directory / "_annotations.csv", "\n".join(lines))


def write_labelme(directory, objects_by_stem, size):
    for stem, objects in objects_by_stem.items():
        shapes = [
            {"label": name, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle"}
            for name, x1, y1, x2, y2 in objects
        ]
        document = {"shapes": shapes, "imagePath": f"..\\old\\{stem}.jpg", "imageData": None}
        document["imageWidth"], document["imageHeight"] = size
        write_file(directory / f"{stem}.json", json.dumps(document))


def write_cvat(directory, objects_by_stem, size):
    labels = "".join(f"<label><name>{name}</name></label>" for name in CLASSES)
    lines = ["<annotations>", f"<meta><task><labels>{labels}</labels></task></meta>"]
    for stem, objects in objects_by_stem.items():
        lines.append(f'<image name="{stem}.jpg" width="{size[0]}" height="{size[1]}">')
        for name, x1, y1, x2, y2 in objects:
            lines.append(f'<box label="{name}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>')
        lines.append("</image>")
    write_file(directory / "annotations.xml", "\n".join([*lines, "</annotations>"]))


def write_create_ml(directory, objects_by_stem, size):
    def format_object(name, x1, y1, x2, y2):
        center = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2}
        return {"label": name, "coordinates": center | {"width": x2 - x1, "height": y2 - y1}}

    images = [
        {"image": f"{stem}.jpg", "annotations": [format_object(*row) for row in objects]}
        for stem, objects in objects_by_stem.items()
    ]
    write_file(directory / "_annotations.createml.json", json.dumps(images))


WRITERS = {
    "PASCAL VOC XML": write_voc,
    "COCO JSON": write_coco_json,
    "YOLO text": write_yolo,
    "CSV": write_csv,
    "LabelMe JSON": write_labelme,
    "CVAT for images XML": write_cvat,
    "CreateML JSON": write_create_ml,
}
