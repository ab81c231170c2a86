"""The choices that an export is written with."""

from dataclasses import dataclass, field
from typing import Literal

import tensorflow as tf

from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.fusion import Factors, InferenceModel
from tfrcnn.ops.kernels.target import Target

type Device = Literal["cpu", "gpu"]


@dataclass(frozen=True)
class ExportOptions:
    """The options of `tfrcnn.export`, as an `Exporter` receives them.

    Attributes:
        format: the name under which the exporter is registered.
        device: what the export will run on.
        precision: one of the exporter's `precisions`.
        xla: whether the model runs compiled by XLA, in batches.
        svd_factors: low-rank factors that replace the kernels of the box head, by weight name.
        proposal_count: replaces `proposals.test_after_nms`. Only `optimize` sets it.
    """

    format: str = "saved_model"
    device: Device = "cpu"
    precision: str = "float32"
    xla: bool = False
    svd_factors: Factors | None = field(default=None, repr=False)
    proposal_count: int | None = None

    @property
    def is_exact(self) -> bool:
        """Whether the export has to give the model's own detections."""
        return self.precision == "float32" and not self.svd_factors and not self.proposal_count

    @property
    def dtype(self) -> tf.DType:
        """The dtype to trace with. A converter quantizes a float32 graph."""
        return tf.float32 if self.precision == "int8" else tf.as_dtype(self.precision)

    @property
    def overrides(self) -> dict[str, int]:
        return {"proposals.test_after_nms": self.proposal_count} if self.proposal_count else {}

    def __str__(self) -> str:
        parts = {
            "int8 (LiteRT)" if self.format == "litert" else self.precision: True,
            "XLA": self.xla,
            "SVD": self.svd_factors,
            f"{self.proposal_count} proposals": self.proposal_count,
        }
        return ", ".join(part for part, applies in parts.items() if applies)


def create_inference_model(
    model: GeneralizedRCNN, options: ExportOptions, kernel_target: Target
) -> InferenceModel:
    """Returns a fused copy of `model` with `options` applied."""
    return InferenceModel(
        model, kernel_target, options.dtype, options.svd_factors, options.overrides
    )
