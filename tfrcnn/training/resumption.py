"""Decides whether a checkpoint belongs to the requested run, and how that run continues."""

import dataclasses
import hashlib
import logging
from collections.abc import Iterable, Mapping
from typing import Any, Self

from tfrcnn.backbones.registry import CUSTOM_BACKBONE
from tfrcnn.config import Config
from tfrcnn.config.loading import adapt, compare_configs, override
from tfrcnn.config.migrations import VERSION_1_VALUES
from tfrcnn.config.schema import DURATION_KEYS
from tfrcnn.data import statistics
from tfrcnn.data.records.reader import Records
from tfrcnn.training.checkpoints import Checkpoint
from tfrcnn.training.state import TrainerState
from tfrcnn.utils.errors import TrainingError

logger = logging.getLogger(__name__)

# The keys of `train`, besides the duration, that may change when a run resumes.
MUTABLE_TRAIN_KEYS = (
    "accumulate",
    "checkpoint_every",
    "early_stopping_rounds",
    "metric",
    "validate_every",
    "xla",
)
# Unless the user sets these keys, they are chosen once, when a run starts.
ADAPTED_KEYS = (
    *statistics.ADAPTED_KEYS,
    *VERSION_1_VALUES,
    "backbone.pixel_mean",
    "backbone.pixel_std",
    "detections.objectness_power",
    "precision",
    "train.batch_size",
)
AUTO_KEYS = ("anchors.sizes", "anchors.ratios", "train.unfreeze")
CUSTOM_BACKBONE_KEYS = ("backbone.name", "backbone.weights", "pyramid.enabled", "pyramid.strides")


@dataclasses.dataclass(frozen=True)
class Fingerprints:
    """Digests of what a run reads. Each is None where it is unused, or was not stored."""

    data: str | None
    proposals: str | None
    masks: str | None
    validation: str | None

    @classmethod
    def from_records(cls, config: Config, training: Records, validation: Records | None) -> Self:
        proposals = masks = validation_fingerprint = None
        if config.uses_precomputed_proposals:
            proposals = _compute_digest(image.proposals for image in training.annotations)
        if config.mask.enabled:
            masks = _compute_masks_digest(training)
        if validation:
            validation_fingerprint = compute_dataset_fingerprint(validation)
            if config.train.metric != "voc07":  # version 1 has this metric only, and no suffix
                validation_fingerprint += f", {config.train.metric}"
            if config.train.metric == "coco_segm":
                validation_fingerprint += f", {_compute_masks_digest(validation)}"
            if config.uses_precomputed_proposals:
                digest = _compute_digest(image.proposals for image in validation.annotations)
                validation_fingerprint += f", {digest}"
        return cls(compute_dataset_fingerprint(training), proposals, masks, validation_fingerprint)


def compute_dataset_fingerprint(records: Records) -> str:
    """Returns a fingerprint of the image hashes, annotations and class names."""
    names = "\n".join([*records.class_names, *records.image_hashes]).encode()
    arrays = [
        array
        for image in records.annotations
        for array in (image.boxes, image.classes, image.difficult, image.crowd)
    ]
    digest = _compute_digest([names, *arrays])
    return f"{len(records)} images, {len(records.class_names)} classes, {digest}"


def create_run_metadata(
    fingerprints: Fingerprints, checkpoint: Checkpoint | None
) -> dict[str, Any]:
    """Returns what a checkpoint stores to identify its run, which continues `checkpoint`."""
    keeps_limits = checkpoint is None or _keeps_explicit_limits(checkpoint)
    return dataclasses.asdict(fingerprints) | {"keeps_explicit_limits": keeps_limits}


def restore_adapted_values(config: Config, checkpoint: Checkpoint) -> Config:
    """Returns `config` with the values that the checkpoint's run chose for itself."""
    stored, requested = checkpoint.config.to_flat_dict(), config.to_flat_dict()
    resolved = {key: stored[key] for key in AUTO_KEYS if requested[key] == "auto"}
    if not _keeps_explicit_limits(checkpoint):
        resolved |= {key: max(stored[key], requested[key]) for key in statistics.LIMIT_KEYS}
    if stored["backbone.name"] == CUSTOM_BACKBONE != requested["backbone.name"]:
        resolved |= {key: stored[key] for key in CUSTOM_BACKBONE_KEYS}  # it is rebuilt as stored
    restored = override(adapt(config, {key: stored[key] for key in ADAPTED_KEYS}), resolved)
    if changes := compare_configs(config, restored):
        logger.info("Keeping the stored run's %s.", ", ".join(changes))
    return restored.with_explicit_keys(config.explicit_keys)


def check_resumable(
    checkpoint: Checkpoint,
    config: Config,
    run_metadata: Mapping[str, Any],
    model_dir: str,
    is_duration_mutable: bool = True,
) -> None:
    """Raises TrainingError if the data, or a key that affects the weights, has changed."""
    changes = {
        key: (checkpoint.metadata[key], run_metadata[key])
        for key in ("data", "proposals", "masks")
        if checkpoint.metadata.get(key) not in (None, run_metadata[key])
    } | compare_configs(checkpoint.config, config)
    mutable_names = MUTABLE_TRAIN_KEYS + (DURATION_KEYS if is_duration_mutable else ())
    mutable_keys = {f"train.{name}" for name in mutable_names}
    conflicts = "".join(
        f"  {key}: {stored} there, {requested} now\n"
        for key, (stored, requested) in changes.items()
        if key not in mutable_keys
    )
    if conflicts:
        raise TrainingError(
            f"{model_dir} holds a different run:\n{conflicts}To train with these, choose another "
            "--model_dir; --init_from transfers the weights."
        )
    for key, (stored, requested) in changes.items():
        logger.info("%s changes from %s to %s.", key, stored, requested)


def restore_state(checkpoint: Checkpoint, config: Config, validation: str | None) -> TrainerState:
    """Returns the stored state, adjusted to the duration and the `validation` fingerprint."""
    state, minutes = checkpoint.state, config.train.minutes
    if minutes and minutes != checkpoint.config.train.minutes:
        state.progress = min(state.seconds / (60 * minutes), 1)
    if checkpoint.metadata.get("validation") != validation:
        state.validation_maps = []
    return state


def _keeps_explicit_limits(checkpoint: Checkpoint) -> bool:
    """False for a run that version 1 started, which also raised the limits that the user set."""
    return checkpoint.metadata.get("keeps_explicit_limits", False)


def _compute_masks_digest(records: Records) -> str:
    return _compute_digest(
        repr(records.read_masks(index)).encode() for index in range(len(records))
    )


def _compute_digest(buffers: Iterable[Any]) -> str:
    """Returns a short hash of byte strings and NumPy arrays."""
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer if isinstance(buffer, bytes) else buffer.tobytes())
    return digest.hexdigest()[:12]
