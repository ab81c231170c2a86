"""The SavedModel format, with the files that TF Serving reads beside it."""

import json
import os
from functools import partial

import numpy as np
import tensorflow as tf

from tfrcnn.config import Config
from tfrcnn.exporting import samples
from tfrcnn.exporting.base import Exporter
from tfrcnn.exporting.options import ExportOptions
from tfrcnn.exporting.runners import create_runner
from tfrcnn.exporting.signatures import ServingModule
from tfrcnn.exporting.verification import compare_with_model, parse_first_row
from tfrcnn.exporting.warmup import write_warmup_requests
from tfrcnn.inference import export_layout, interface
from tfrcnn.inference.payloads import create_predict_request, encode_png
from tfrcnn.inference.saved_model_detector import SavedModelDetector
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.outputs import write_atomically

BATCHING_PARAMETERS = """\
# For tensorflow_model_server --enable_batching --batching_parameters_file=THIS_FILE
# The maximum number of images in one request.
max_batch_size {{ value: 64 }}
# Requests are split and merged into batches of the execution size. A merged batch fails as a
# whole, on one invalid file or on raw images of different sizes.
enable_large_batch_splitting {{ value: true }}
max_execution_batch_size {{ value: {execution_batch_size} }}
batch_timeout_micros {{ value: 0 }}
max_enqueued_batches {{ value: 256 }}
num_batch_threads {{ value: 4 }}
# Padding would shift the boxes, which are normalized by the image's size.
pad_variable_length_inputs: false
"""


class SavedModelExporter(Exporter):
    precisions = ("float32", "bfloat16", "float16")
    supports_svd = True
    supports_xla = True

    def check_support(self, config: Config, options: ExportOptions) -> None:
        if options.xla and options.device != "gpu":
            raise ConfigError("--xla needs --device gpu, since it is slower on a CPU.")
        if options.precision == "float16" and not options.xla:
            raise ConfigError("--float16 needs --device gpu --xla.")
        if options.xla and (config.tiles.size or config.uses_precomputed_proposals):
            raise ConfigError("--xla needs a model with an RPN, and tiles.size=none.")

    def write(self, model: GeneralizedRCNN, directory: str, options: ExportOptions) -> None:
        runner = create_runner(model, options)
        module = ServingModule(runner)
        tf.saved_model.save(module, directory, module.create_signatures())

        images, proposals = samples.draw_images(), samples.get_proposals(model.config)
        batch_size = runner.get_batch_size(is_same_size=False)
        requests = [
            (signature, samples.create_inputs(signature, rgb, proposals, request_size))
            for signature in interface.SIGNATURES
            for rgb in images
            for request_size in sorted({1, batch_size})
        ]
        write_warmup_requests(os.path.join(directory, export_layout.WARMUP), requests)
        sample_request = create_predict_request(
            interface.ENCODED_SIGNATURE, [encode_png(images[0])], proposals
        )
        write_atomically(
            os.path.join(directory, export_layout.SAMPLE_REQUEST), json.dumps(sample_request)
        )
        write_atomically(
            os.path.join(directory, export_layout.BATCHING),
            BATCHING_PARAMETERS.format(execution_batch_size=batch_size),
        )

    def verify(self, model: GeneralizedRCNN, directory: str, options: ExportOptions) -> None:
        detector, proposals = SavedModelDetector(directory), samples.get_proposals(model.config)

        def call_signature(signature: str, rgb: np.ndarray) -> Detections:
            inputs = samples.create_inputs(signature, rgb, proposals)
            return parse_first_row(detector.call_signature(signature, *inputs), rgb)

        def detect_with_proposals(rgb: np.ndarray) -> Detections:
            inputs = samples.create_inputs(interface.PIXELS_SIGNATURE, rgb, proposals)
            return parse_first_row(detector.saved_model.detect_with_proposals(*inputs), rgb)

        entry_points = {name: partial(call_signature, name) for name in interface.SIGNATURES}
        compare_with_model(model, options, entry_points | {"proposals": detect_with_proposals})
