"""The LiteRT format: one file, with int8 weights and int8 products."""

import contextlib
import io
import os

import tensorflow as tf

from tfrcnn.config import Config
from tfrcnn.exporting import samples
from tfrcnn.exporting.base import Exporter
from tfrcnn.exporting.options import ExportOptions, create_inference_model
from tfrcnn.exporting.outputs import Outputs, convert_outputs, get_row_specs
from tfrcnn.inference import export_layout, interface
from tfrcnn.inference.litert_detector import LiteRtDetector
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.optional import import_optional
from tfrcnn.utils.outputs import write_atomically


class LiteRtExporter(Exporter):
    precisions = ("int8",)
    devices = ("cpu",)
    supports_svd = True

    def check_support(self, config: Config, options: ExportOptions) -> None:
        import_optional("ai_edge_litert", extra="litert")
        if config.tiles.size or config.detections.nms == "soft":
            raise ConfigError(
                "LiteRT runs neither tiles nor Soft-NMS. "
                "Set tiles.size=none and detections.nms=hard."
            )
        if config.uses_precomputed_proposals or config.pooling.method == "max":
            raise ConfigError(
                "LiteRT needs a model with an RPN and crop_max or RoIAlign pooling. "
                "Export a SavedModel."
            )

    def write(self, model: GeneralizedRCNN, directory: str, options: ExportOptions) -> None:
        inference = create_inference_model(model, options, "litert")
        image_spec = tf.TensorSpec([1, None, None, 3], tf.uint8, interface.INPUT)

        @tf.function(input_signature=[image_spec], autograph=False)
        def detect(images: tf.Tensor) -> Outputs:
            outputs = inference.detect.python_function(images)
            outputs = convert_outputs(model, outputs, tf.shape(images)[None, 1:3])
            return {name: outputs[name] for name in get_row_specs(model)}

        root = tf.Module()
        root.weights = inference.used_variables
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [detect.get_concrete_function()], root
        )
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        with contextlib.redirect_stdout(io.StringIO()):
            content = converter.convert()
        write_atomically(os.path.join(directory, export_layout.MODEL_FILES["litert"]), content)

    def verify(self, model: GeneralizedRCNN, directory: str, options: ExportOptions) -> None:
        """Checks only that the file runs, since no TensorFlow graph has its int8 rounding."""
        LiteRtDetector(directory).detect(samples.draw_images())
