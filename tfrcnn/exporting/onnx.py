"""The ONNX format: one file that takes one image of any size."""

import json
import os

import tensorflow as tf

from tfrcnn.config import Config
from tfrcnn.exporting.base import Exporter
from tfrcnn.exporting.onnx_conversion import convert_to_onnx
from tfrcnn.exporting.onnx_preprocessing import OnnxImagePreprocessor
from tfrcnn.exporting.options import ExportOptions
from tfrcnn.exporting.outputs import Outputs, convert_outputs
from tfrcnn.exporting.verification import compare_with_model
from tfrcnn.inference import export_layout, interface
from tfrcnn.inference.onnx_detector import OnnxDetector
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.fusion import clone_model, fuse_for_inference
from tfrcnn.ops.kernels.target import Target, use_kernel_target
from tfrcnn.utils import storage
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.optional import import_optional
from tfrcnn.utils.outputs import write_atomically

# These kernels take one image and have no loop, which OpenVINO would reject.
KERNEL_TARGET: Target = "litert"


class OnnxExporter(Exporter):
    supports_svd = True

    def check_support(self, config: Config, options: ExportOptions) -> None:
        for module_name in ("tf2onnx", "onnxruntime"):
            import_optional(module_name, extra="onnx")
        if config.uses_precomputed_proposals:
            raise ConfigError("ONNX needs a model with an RPN. Export a SavedModel.")

    def write(self, model: GeneralizedRCNN, directory: str, options: ExportOptions) -> None:
        model = clone_model(model, options.overrides)
        fuse_for_inference(model, KERNEL_TARGET, tf.float32, options.svd_factors)
        model.preprocessor = OnnxImagePreprocessor(**vars(model.preprocessor))

        def detect(images: tf.Tensor) -> Outputs:
            with use_kernel_target(KERNEL_TARGET, gradients=False):
                return convert_outputs(model, model.detect(images), tf.shape(images)[None, 1:3])

        proto = convert_to_onnx(detect, tf.TensorSpec([1, None, None, 3], "uint8", interface.INPUT))
        properties = {
            "class_names": json.dumps(dict(zip(model.class_ids, model.class_names, strict=True))),
            export_layout.ONNX_METADATA_KEY: storage.read_text(
                os.path.join(directory, export_layout.METADATA)
            ),
        }
        for key, value in properties.items():
            proto.metadata_props.add(key=key, value=value)
        model_path = os.path.join(directory, export_layout.MODEL_FILES["onnx"])
        write_atomically(model_path, proto.SerializeToString())

    def verify(self, model: GeneralizedRCNN, directory: str, options: ExportOptions) -> None:
        detector = OnnxDetector(directory)
        compare_with_model(model, options, {"model.onnx": lambda rgb: detector.detect([rgb])[0]})
