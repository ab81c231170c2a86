"""Small data sets, written out or generated from a seed. Boxes are x1, y1, x2, y2."""

import dataclasses
import functools
import json

import numpy as np
from pycocotools.cocoeval import COCOeval

from tests.images import create_image, encode_image
from tfrcnn.data.records.label_map import format_label_map
from tfrcnn.data.records.schema import serialize_example
from tfrcnn.data.records.tfrecord import frame_record
from tfrcnn.evaluation.analysis.similarity import load_similar_groups
from tfrcnn.evaluation.result import Evaluation
from tfrcnn.evaluation.tables import DetectionTable
from tfrcnn.inference.detector import Detector
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.detections import Detections

CLASSES = ["cat", "dog", "car"]
WIDTH, HEIGHT = 400, 300


class StubDetector(Detector):
    """Returns the given results. With None, running it fails the test."""

    def __init__(self, class_names, results):
        self.class_names, self.results = class_names, results

    def detect_records(self, records):
        return iter(self.results)

    def _detect_batch(self, images):
        raise NotImplementedError


def create_annotation(*objects, image_id="a", classes=CLASSES, **fields):
    """An object is (class, box), optionally followed by "difficult" or "crowd"."""
    annotation = Annotation(
        image_id=image_id,
        filename=f"{image_id}.jpg",
        height=HEIGHT,
        width=WIDTH,
        boxes=swap_box_axes(np.array([row[1] for row in objects], np.float32).reshape(-1, 4)),
        classes=np.array([classes.index(row[0]) + 1 for row in objects], np.int32),
        difficult=np.array([row[-1] == "difficult" for row in objects], bool),
        crowd=np.array([row[-1] == "crowd" for row in objects], bool),
    )
    return dataclasses.replace(annotation, **fields)


def create_detections(*rows, **fields):
    """A row is (class, score, box)."""
    return Detections(
        boxes=np.array([box for _, _, box in rows], np.float32).reshape(-1, 4),
        scores=np.array([score for _, score, _ in rows], np.float32),
        labels=[label for label, _, _ in rows],
        width=WIDTH,
        height=HEIGHT,
        **fields,
    )


def create_evaluation(objects, detections, metric="voc12", classes=CLASSES, **options):
    """Takes a list of objects and a list of detections for each image."""
    annotations = [
        create_annotation(*rows, image_id=str(index), classes=classes)
        for index, rows in enumerate(objects)
    ]
    table = DetectionTable.from_detections(
        [create_detections(*rows) for rows in detections],
        {name: index for index, name in enumerate(classes)},
    )
    groups = load_similar_groups(None, classes)
    return Evaluation(annotations, classes, table, metric, similar_groups=groups, **options)


def generate_case(seed, image_count=12, flags=("", "", "", "difficult"), classes=CLASSES):
    """Returns objects and detections on a coarse grid, so that ties and IoUs of 0.5 are common."""
    rng = np.random.default_rng(seed)

    def generate_box():
        corner = rng.integers(0, 5, 2) * 20
        return [*corner.tolist(), *(corner + rng.integers(1, 7, 2) * 20).tolist()]

    def generate_detection(targets):
        label, box = str(rng.choice(classes)), generate_box()
        if targets and rng.random() < 0.7:
            name, box, _ = targets[rng.integers(len(targets))]
            label = name if rng.random() < 0.8 else label
            box = [*box[:2], *(box[2:] + rng.integers(0, 3, 2) * 10).tolist()]
        return label, int(rng.integers(1, 16)) / 16, box

    def generate_object():
        return str(rng.choice(classes)), generate_box(), rng.choice(flags)

    objects = [[generate_object() for _ in range(rng.integers(6))] for _ in range(image_count)]
    return objects, [
        [generate_detection(rows) for _ in range(rng.integers(12))] for rows in objects
    ]


def run_pycocotools(ground_truth, results, iou_type="bbox"):
    """Returns pycocotools' twelve summary metrics."""
    ground_truth.dataset.setdefault("info", {})
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(results), iou_type)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return [None if value < 0 else value for value in evaluator.stats]


@functools.cache
def encode_noise():
    """Returns a JPEG of noise, which is the worst case for a report's size."""
    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    return encode_image(noise, "JPEG")


def write_records(directory, annotations, classes=CLASSES, class_ids=None):
    """Writes a `val` split."""
    directory.mkdir()
    examples = (serialize_example(row, encode_noise(), classes, class_ids) for row in annotations)
    (directory / "val.record").write_bytes(b"".join(map(frame_record, examples)))
    (directory / "label_map.pbtxt").write_text(format_label_map(classes, class_ids), "utf-8")
    return directory


def write_voc_annotations(directory, objects_by_id, size=(WIDTH, HEIGHT)):
    """Writes only XML files. The boxes are written unchanged, so are 1-based and inclusive."""
    directory.mkdir(parents=True)
    for image_id, objects in objects_by_id.items():
        elements = "".join(
            "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax>"
            "<ymax>{}</ymax></bndbox></object>".format(name, *box)
            for name, box in objects
        )
        header = "<size><width>{}</width><height>{}</height></size>".format(*size)
        xml = f"<annotation>{header}{elements}</annotation>"
        (directory / f"{image_id}.xml").write_text(xml, "utf-8")
    return directory


def write_coco_dataset(directory, file_names, categories, annotations):
    """Writes a `val` split. `file_names` and `categories` are dictionaries by id."""
    (directory / "val").mkdir(parents=True)
    for seed, name in enumerate(file_names.values()):
        (directory / "val" / name).write_bytes(
            encode_image(create_image(seed, HEIGHT, WIDTH), "JPEG")
        )
    document = {
        "images": [
            {"id": image_id, "file_name": name, "width": WIDTH, "height": HEIGHT}
            for image_id, name in file_names.items()
        ],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
        "annotations": [{"id": n, "iscrowd": 0} | row for n, row in enumerate(annotations, 1)],
    }
    return write_json(directory / "instances_val.json", document)


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path
