"""Times one engine on the CPU, in a process of its own, and prints JSON.

Usage: python -m benchmarks.engines FUNCTION NETWORK IMAGE_DIR WORK_DIR
Each `create_` function returns the call to time, from an image's pixels to the results.
"""

import itertools
import json
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import workload

WARM_UP_CALLS, TIMED_CALLS = 2, 6
THREADS = os.process_cpu_count()


def build_model(network):
    import keras

    import tfrcnn

    keras.utils.set_random_seed(0)
    config = workload.load_config(network, {"precision": "float32", "train.batch_size": 1})
    return tfrcnn.build(config, [f"class {n}" for n in range(workload.CLASS_COUNT)])


def write_export(network, images, work_dir):
    import tfrcnn

    tfrcnn.export(build_model(network), work_dir / f"{network}_export")


def write_onnx(network, images, work_dir):
    import torch

    from benchmarks.peers import build_peer

    model, image = build_peer(network).eval(), torch.tensor(_to_channels_first(images[0]))
    torch.onnx.export(model, ([image],), work_dir / f"{network}.onnx", dynamo=False)


def create_matrix_product(network, images, work_dir):
    import tensorflow as tf

    matrix = tf.ones([workload.MATRIX_SIZE] * 2)
    return lambda _: (matrix @ matrix)[0, 0].numpy()


def create_tfrcnn_detect(network, images, work_dir):
    import tfrcnn

    export = tfrcnn.load(work_dir / f"{network}_export")
    if network == workload.MASK_NETWORK:
        return lambda rgb: np.asarray(export.detect([rgb])[0].masks)

    def detect(rgb):
        return export.call_signature("serving_default", rgb[None])["detection_boxes"].numpy()

    return detect


def create_optimized_detect(network, images, work_dir):
    import tfrcnn

    detector = tfrcnn.load(work_dir / f"{network}_optimized")
    return lambda rgb: detector.detect([rgb])


def create_torchvision_detect(network, images, work_dir):
    import torch

    model = _build_peer(network).eval()

    @torch.inference_mode()
    def detect(rgb):
        [outputs] = model([torch.tensor(rgb).permute(2, 0, 1) / 255])
        return outputs["masks"] > 0.5 if "masks" in outputs else outputs["boxes"]

    return detect


def create_onnxruntime_detect(network, images, work_dir):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(work_dir / f"{network}.onnx", options)
    return lambda rgb: session.run(None, {session.get_inputs()[0].name: _to_channels_first(rgb)})


def create_openvino_detect(network, images, work_dir):
    os.environ["CI"] = "true"  # turns OpenVINO's telemetry off
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    options["ENABLE_HYPER_THREADING"] = True
    compiled = openvino.Core().compile_model(work_dir / f"{network}.onnx", "CPU", options)
    return lambda rgb: compiled(_to_channels_first(rgb))


def create_tfrcnn_train(network, images, work_dir):
    import tensorflow as tf

    from tfrcnn.data import resizing
    from tfrcnn.data.masks import MASK_SIZE
    from tfrcnn.training.distribution import create_strategy, distribute
    from tfrcnn.training.optimizer import OptimizerWrapper
    from tfrcnn.training.train_step import TrainStep

    with create_strategy("one_device").scope():
        model = build_model(network)
        optimizer = OptimizerWrapper(model, model.config.optimizer, scales_loss=False)
    config, step, steps = model.config.image, TrainStep(model, optimizer), itertools.count()
    size = resizing.compute_resized_size(images[0].shape[:2], config).numpy()
    padded_size = np.array(resizing.compute_padded_size(size, config))

    boxes = workload.BOXES[:, [1, 0, 3, 2]] * np.float32(size[0] / images[0].shape[0])
    masks = {}
    if network == workload.MASK_NETWORK:
        bitmap = workload.draw_ellipse((MASK_SIZE, MASK_SIZE), (0, 0, MASK_SIZE - 1, MASK_SIZE - 1))
        masks = {"masks": np.stack([bitmap] * len(boxes)), "mask_boxes": boxes}
        masks["has_mask"] = np.ones(len(boxes), bool)

    def create_example(rgb):
        image = tf.cast(resizing.resize(rgb, size, config), tf.uint8)
        return masks | {
            "images": resizing.pad_to(image, padded_size),
            "sizes": size,
            "boxes": boxes,
            "classes": np.int32(workload.CLASSES),
            "ignored": np.zeros(len(workload.CLASSES), bool),
            "seeds": np.int64([0, 0]),
            "indices": 0,
        }

    examples = tf.data.Dataset.from_tensor_slices(images).repeat().map(create_example)
    batches = iter(distribute(optimizer.strategy, lambda _: examples.batch(1, drop_remainder=True)))
    return lambda _: step(batches, next(steps), 0, False).gradient_norm.numpy()


def create_torchvision_train(network, images, work_dir):
    import torch

    from benchmarks.peers import create_optimizer

    model = _build_peer(network)
    optimizer = create_optimizer(model)
    target = {"boxes": workload.BOXES, "labels": workload.CLASSES}
    if network == workload.MASK_NETWORK:
        masks = [workload.draw_ellipse(workload.IMAGE_SIZE, box) for box in workload.BOXES]
        target["masks"] = np.stack(masks) // 255
    target = {key: torch.tensor(value) for key, value in target.items()}

    def train(rgb):
        image = torch.tensor(rgb).permute(2, 0, 1) / 255
        loss = sum(model([image], [target]).values())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return train


def _build_peer(network):
    import torch

    from benchmarks.peers import build_peer

    torch.set_num_threads(THREADS)
    return build_peer(network)


def _to_channels_first(rgb):
    return np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32) / 255


def main(function_name, network, image_dir, work_dir):
    images, seconds = workload.read_images(image_dir), []
    call = globals()[function_name](network, images, Path(work_dir))
    for rgb in itertools.islice(
        itertools.cycle(images), WARM_UP_CALLS + TIMED_CALLS if call else 0
    ):
        start_time = time.perf_counter()
        call(rgb)
        seconds.append(time.perf_counter() - start_time)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": seconds[WARM_UP_CALLS:], "peak_mb": peak_mb}))


if __name__ == "__main__":
    main(*sys.argv[1:])
