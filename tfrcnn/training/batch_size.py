"""The default batch size for the devices of a run."""

import logging
import math

from tfrcnn.config import Config
from tfrcnn.config.loading import adapt
from tfrcnn.utils.errors import ConfigError

logger = logging.getLogger(__name__)

GPU_BYTES_PER_PIXEL = 2500  # of activations, in a training step
SMALL_IMAGE_SIZE = 512
MAX_GPU_BATCH_SIZE, MAX_GPU_BATCH_SIZE_FOR_SMALL_IMAGES = 8, 16
MIN_STEPS_PER_EPOCH = 32


def adapt_batch_size(
    config: Config, image_count: int, replica_count: int, gpu_memory_bytes: int | None
) -> Config:
    """Raises a preset's batch size to one that fills the GPUs and divides among the replicas."""
    batch_size, divisor = config.train.batch_size, replica_count * config.train.accumulate
    if gpu_memory_bytes:
        image = config.image
        is_small = image.max_size <= SMALL_IMAGE_SIZE
        per_replica_limit = min(
            MAX_GPU_BATCH_SIZE_FOR_SMALL_IMAGES if is_small else MAX_GPU_BATCH_SIZE,
            gpu_memory_bytes / (image.min_size * image.max_size * GPU_BYTES_PER_PIXEL),
            image_count / (MIN_STEPS_PER_EPOCH * replica_count),
        )
        per_replica_size = 2 ** math.floor(math.log2(max(per_replica_limit, 1)))
        batch_size = max(batch_size, per_replica_size * replica_count)
    adapted = adapt(config, {"train.batch_size": math.ceil(batch_size / divisor) * divisor})
    if adapted != config:
        logger.info(
            "Raising train.batch_size from %d to %d for these devices. The learning rate scales "
            "with it.",
            config.train.batch_size,
            adapted.train.batch_size,
        )
    return adapted


def scale_preset_steps(config: Config, preset_batch_size: int) -> Config:
    """Changes a preset's `train.steps` so that an adapted batch size sees as many images."""
    if not config.train.steps:
        return config
    steps = math.ceil(config.train.steps * preset_batch_size / config.train.batch_size)
    return adapt(config, {"train.steps": steps})


def check_batch_size(config: Config, replica_count: int) -> None:
    batch_size, accumulate = config.train.batch_size, config.train.accumulate
    if batch_size % (divisor := replica_count * accumulate):
        raise ConfigError(
            f"train.batch_size ({batch_size}) has to divide among {replica_count} device(s) x "
            f"train.accumulate ({accumulate}). Set it to a multiple of {divisor}."
        )
