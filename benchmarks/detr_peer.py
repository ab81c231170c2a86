"""Fine-tunes DETR-R50 from its COCO weights through transformers, for a fixed time, and scores it.

Usage: python -m benchmarks.detr_peer RECORDS TRAIN_SPLIT TEST_SPLIT MINUTES
The minutes include start-up and the scoring, as `train.minutes` does.
"""

import io
import itertools
import math
import random
import sys
import time

import numpy as np
import torch
import transformers
from PIL import Image

import tfrcnn
from tfrcnn.data.records.reader import open_records
from tfrcnn.evaluation.metrics import score_detections
from tfrcnn.ops.kernels.onednn import has_bfloat16

MODEL = "facebook/detr-resnet-50"
# DETR's own recipe, with a cosine schedule so that it ends on time.
LEARNING_RATE, BACKBONE_LEARNING_RATE, WEIGHT_DECAY, CLIP_NORM = 1e-4, 1e-5, 1e-4, 0.1
BATCH_SIZE = 2
SCORING_COST = 0.4  # of an image, relative to training on it


def read_example(records, index, is_flipped=False):
    """Returns the image, and its labels with boxes as relative center x, center y, w and h."""
    image = Image.open(io.BytesIO(records.read_image(index))).convert("RGB")
    annotation = records.annotations[index]
    corners = annotation.boxes[:, [1, 0, 3, 2]] / np.tile(image.size, 2)
    boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    if is_flipped:
        image, boxes[:, 0] = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 1 - boxes[:, 0]
    labels = torch.tensor(annotation.classes - 1, dtype=torch.int64)
    return image, {"class_labels": labels, "boxes": torch.tensor(boxes, dtype=torch.float32)}


def train_model(model, run_model, records, test_count, deadline):
    """Returns the number of steps."""
    groups = [
        {"params": [w for name, w in model.named_parameters() if ("backbone" in name) == flag]}
        for flag in (False, True)
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
    epochs = (random.sample(range(len(records)), len(records)) for _ in itertools.count())
    batches = itertools.batched(itertools.chain.from_iterable(epochs), BATCH_SIZE, strict=True)
    start_time = time.monotonic()
    model.train()
    for step, indices in enumerate(batches):
        seconds = time.monotonic() - start_time
        scoring_seconds = SCORING_COST * test_count * seconds / BATCH_SIZE / max(step, 10)
        if (progress := seconds / (deadline - start_time - scoring_seconds)) >= 1:
            break
        for group, peak in zip(groups, (LEARNING_RATE, BACKBONE_LEARNING_RATE), strict=True):
            group["lr"] = peak * (1 + math.cos(math.pi * progress)) / 2
        examples = [read_example(records, index, random.random() < 0.5) for index in indices]
        run_model(*zip(*examples, strict=True)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
    return step


@torch.inference_mode()
def detect_objects(processor, run_model, image, class_names):
    outputs = run_model([image])
    outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
    [result] = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
    labels = [class_names[index] for index in result["labels"]]
    return tfrcnn.Detections(result["boxes"].numpy(), result["scores"].numpy(), labels, *image.size)


def main(data, train_split, test_split, minutes):
    deadline = time.monotonic() + 60 * float(minutes)
    transformers.set_seed(0)
    records, test_records = open_records(data, train_split), open_records(data, test_split)
    names = records.class_names
    processor = transformers.AutoImageProcessor.from_pretrained(MODEL, do_resize=False)
    model = transformers.DetrForObjectDetection.from_pretrained(
        MODEL, id2label=dict(enumerate(names)), ignore_mismatched_sizes=True
    ).to(memory_format=torch.channels_last)

    @torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16())
    def run_model(images, labels=None):
        return model(**processor(list(images), return_tensors="pt"), labels=labels)

    step_count = train_model(model, run_model, records, len(test_records), deadline)
    model.eval()
    images = (read_example(test_records, index)[0] for index in range(len(test_records)))
    detections = [detect_objects(processor, run_model, image, names) for image in images]
    for metric in ("voc07", "coco"):
        score = score_detections(test_records.annotations, names, detections, metric).map
        print(f"{metric}: {100 * score:.1f} after {step_count} steps")


if __name__ == "__main__":
    main(*sys.argv[1:])
