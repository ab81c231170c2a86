"""Trains a small detector further while it imitates the features of a DINOv2 detector.

Usage: python -m benchmarks.distill RECORDS TEACHER STUDENT OUTPUT_DIR STEPS
This is how the bundled detector is made. The teacher's backbone runs once for each image, and
its cached features are cropped and mirrored with the pixels.
"""

import sys

import keras
import tensorflow as tf

from tfrcnn import layers
from tfrcnn.checkpoint.model_directory import load_model, read_model, save_model, write_model
from tfrcnn.config.loading import override
from tfrcnn.data.readers import ExampleReader
from tfrcnn.data.records.reader import open_records
from tfrcnn.data.transforms import clip_to_image
from tfrcnn.layers.residual import standardize_channels
from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops.matching import GroundTruth
from tfrcnn.training.feature_cache import FeatureCache
from tfrcnn.training.lr_schedule import compute_learning_rate
from tfrcnn.training.optimizer import OptimizerWrapper

OVERRIDES = {
    "train.batch_size": 8,
    "optimizer.learning_rate": 7e-4,
    "optimizer.backbone_rate_factor": 0.3,
}
HEIGHT, WIDTH, STRIDE = 288, 352, 16  # of each crop
MIN_ZOOM, MAX_ZOOM, MAX_STRETCH = 0.65, 1.4, 1.2  # relative to the student's image size
COLOR_JITTER = 0.25
IMITATION_WEIGHT = 2
LOG_INTERVAL, SAVE_INTERVAL = 100, 1000


def sample_window(image_size, min_size):
    """Returns a random y1, x1, y2, x2 in an image's pixels, which may reach beyond the image."""
    zoom = MIN_ZOOM * (MAX_ZOOM / MIN_ZOOM) ** tf.random.uniform([])
    zoom *= MAX_STRETCH ** (tf.random.uniform([], -0.5, 0.5) * tf.constant([1.0, -1.0]))
    size = [HEIGHT, WIDTH] / zoom * tf.reduce_min(image_size) / min_size
    start = (image_size - size) * tf.random.uniform([2])
    return tf.concat([start, start + size], axis=0)


def crop_window(values, window, size):
    """Samples `values` [h, w, C] at the centers of `size` cells of a window in its own units."""
    half_cell = box_ops.get_box_sizes(window) / size / 2
    bounds = window + tf.concat([half_cell, -half_cell], axis=0) - 0.5
    bounds /= box_ops.to_box_coordinates(tf.shape(values)[:2] - 1)
    return tf.image.crop_and_resize(values[None], bounds[None], [0], size)[0]


def create_dataset(records, teacher, config):
    """Returns batches as `tfrcnn.dataset` has them, and "targets", which are 0 off the image."""
    read_example = ExampleReader(records, config)
    read_features = FeatureCache(teacher, [records]).create_reader(records)

    def load_example(position, index):
        example, [features] = read_example(index), read_features(index).values()
        image_size = tf.shape(example.image)[:2]
        window = sample_window(tf.cast(image_size, tf.float32), config.image.min_size)
        teacher_size, _ = teacher.preprocessor.compute_sizes(image_size)
        scale = box_ops.to_box_coordinates(teacher_size) / box_ops.to_box_coordinates(image_size)
        features = tf.cast(features[: teacher_size[0] // STRIDE + 1], tf.float32)
        features = features[:, : teacher_size[1] // STRIDE + 1]
        grid_size = [HEIGHT // STRIDE, WIDTH // STRIDE]
        targets = crop_window(features, window * scale / STRIDE, grid_size)

        pixels = crop_window(example.image, window, [HEIGHT, WIDTH])
        gains = 1 + COLOR_JITTER * (tf.random.uniform([], -1) + tf.random.uniform([3], -0.3, 0.3))
        image = tf.saturate_cast(pixels * gains, tf.uint8)
        zoom = tf.tile([HEIGHT, WIDTH] / box_ops.get_box_sizes(window), [2])
        boxes = (example.boxes - tf.tile(window[:2], [2])) * zoom
        if tf.random.uniform([]) < 0.5:
            image, targets, boxes = image[:, ::-1], targets[:, ::-1], box_ops.flip(boxes, WIDTH)
        example = clip_to_image(example._replace(image=image, boxes=boxes))
        return {
            "images": tf.ensure_shape(image, [HEIGHT, WIDTH, 3]),
            "sizes": tf.constant([HEIGHT, WIDTH]),
            "boxes": tf.pad(example.boxes, [[0, 1], [0, 0]]),
            "classes": tf.pad(example.classes, [[0, 1]]),
            "ignored": tf.pad(example.ignored, [[0, 1]]),
            "seeds": tf.stack([position, config.train.seed]),
            "targets": targets,
        }

    indices = tf.data.Dataset.range(len(records), output_type=tf.int32).shuffle(len(records))
    examples = indices.repeat().enumerate().map(load_example, tf.data.AUTOTUNE)
    return examples.padded_batch(config.train.batch_size, drop_remainder=True).prefetch(2)


def compute_imitation_loss(predictions, targets):
    """Returns the mean cosine distance [B] between feature maps, where there is a target."""
    has_target = tf.cast(tf.reduce_any(targets != 0, axis=-1), tf.float32)
    # The teacher's mean feature is easy to imitate, and says nothing about the objects.
    targets -= tf.reduce_sum(targets, [0, 1, 2]) / tf.reduce_sum(has_target)
    products = standardize_channels(predictions) * standardize_channels(targets)
    return tf.reduce_mean((1 - tf.reduce_mean(products, axis=-1)) * has_target, axis=[1, 2])


def compute_losses(student, projections, batch):
    """Returns the student's own losses, and one for imitation by its neck and by its backbone."""
    images = student.preprocessor.normalize(batch["images"], batch["sizes"], tf.float32)
    backbone_features = student.backbone(images.pixels, training=True)
    features = student.neck(backbone_features)
    ground_truth = GroundTruth(batch["boxes"], batch["classes"], batch["ignored"], None)
    arguments = ground_truth, batch["seeds"]
    proposals, losses = student.proposal_generator.compute_losses(images, features, *arguments)
    losses |= student.roi_heads.compute_losses(images, features, proposals, *arguments)
    [neck_level], [*_, last_level] = features.values(), backbone_features.values()
    predictions = {
        "neck": projections[0](neck_level),
        "backbone": tf.nn.depth_to_space(projections[1](last_level), 2),
    }
    return losses | {
        f"{name}_imitation": IMITATION_WEIGHT * compute_imitation_loss(level, batch["targets"])
        for name, level in predictions.items()
    }


def save_in_float16(model, model_dir):
    save_model(model, model_dir)
    weights, metadata = read_model(model_dir)
    weights = {name: w.astype("float16") if w.ndim > 1 else w for name, w in weights.items()}
    write_model(model_dir, weights, metadata)


def main(data, teacher_dir, student_dir, output_dir, step_count):
    keras.utils.set_random_seed(0)
    records, step_count = open_records(data, "train"), int(step_count)
    teacher, student = load_model(teacher_dir), load_model(student_dir)
    config = override(student.config, OVERRIDES)  # the model keeps its own, for fine-tuning
    batches = iter(create_dataset(records, teacher, config))
    [spec] = teacher.backbone.output_specs.values()
    projections = [layers.Conv(spec.channels), layers.Conv(4 * spec.channels)]
    compute_losses(student, projections, next(batches))  # creates the projections' weights
    projection_weights = [weight for layer in projections for weight in layer.weights]
    projection_optimizer = keras.optimizers.Adam(1e-3)
    projection_optimizer.build(projection_weights)
    optimizer = OptimizerWrapper(student, config.optimizer, scales_loss=False)
    variables = [weight.value for weight in (*optimizer.weights.values(), *projection_weights)]

    @tf.function(jit_compile=True)
    def apply_gradients(gradients, step):
        progress = tf.cast(step, tf.float32) / step_count
        learning_rate = compute_learning_rate(config, step, progress)
        optimizer.apply_gradients(gradients[: len(optimizer.weights)], learning_rate)
        projection_optimizer.apply(gradients[len(optimizer.weights) :], projection_weights)

    @tf.function(autograph=False)
    def train_step(step):
        with tf.GradientTape() as tape:
            losses = compute_losses(student, projections, next(batches))
            loss = tf.reduce_mean(sum(losses.values()))
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        apply_gradients([*map(tf.convert_to_tensor, gradients)], step)
        return {name: tf.reduce_mean(values) for name, values in losses.items()}

    for step in range(1, step_count + 1):
        losses = train_step(tf.constant(step))
        if step % LOG_INTERVAL == 0:
            print(step, *(f"{name} {value:.2f}" for name, value in losses.items()), flush=True)
        if step % SAVE_INTERVAL == 0 or step == step_count:
            save_in_float16(student, output_dir)


if __name__ == "__main__":
    main(*sys.argv[1:])
