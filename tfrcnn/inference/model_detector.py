"""A detector that runs a model's own layers in this process."""

from collections.abc import Callable, Sequence
from typing import Any

from tfrcnn.inference import batching
from tfrcnn.inference.detector import DecodedImage, Detector
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.fusion import InferenceModel
from tfrcnn.models.precision import get_inference_dtype, has_gpu
from tfrcnn.ops.kernels.target import Target
from tfrcnn.structures.detections import Detections, create_detections


def create_model_detector(model: GeneralizedRCNN, in_place: bool = False) -> ModelDetector:
    """Returns the fastest detector for `model` on this host's device.

    Args:
        model: the detector gets a fused copy of it.
        in_place: whether to fuse `model` itself, which saves the copy if nothing else uses it.
    """
    config, dtype = model.config, get_inference_dtype(model.config)
    is_batched = batching.supports_batches(config)
    target: Target = "gpu" if has_gpu() or is_batched else "cpu"
    inference = InferenceModel(model, target, dtype, in_place=in_place)
    detector = ModelDetector(
        batching.BatchedRunner(inference.model, dtype) if is_batched else inference.detect,
        model.class_names,
        config.uses_precomputed_proposals,
    )
    detector.class_ids, detector.trained_images = model.class_ids, model.trained_images
    detector.high_bit_depth = config.image.high_bit_depth
    return detector


class ModelDetector(Detector):
    """Runs a `BatchedRunner`, or a function with the outputs of `InferenceModel.detect`."""

    class_names: tuple[str, ...]

    def __init__(
        self,
        detect: Callable[..., Any] | batching.BatchedRunner,
        class_names: Sequence[str],
        uses_precomputed_proposals: bool = False,
    ) -> None:
        self.runner = batching.SequentialRunner(detect) if callable(detect) else detect
        self.class_names, self.batch_size = tuple(class_names), self.runner.chunk_size
        self.uses_precomputed_proposals = uses_precomputed_proposals

    def _prepare(self, image_count: int | None) -> None:
        self.runner.expect_images(image_count or 0)

    def _detect_batch(self, images: Sequence[DecodedImage]) -> list[Detections]:
        outputs = self.runner.run([batching.Input(image.rgb, image.proposals) for image in images])
        return [
            create_detections(row, self.class_names, self.class_ids, *image.rgb.shape[:2])
            for image, row in zip(images, outputs, strict=True)
        ]
