"""Exports a trained model as the next version under a base directory."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import tensorflow as tf

from tfrcnn.checkpoint.model_directory import ModelSource, is_model_directory, load_model
from tfrcnn.config import Config
from tfrcnn.data.records.reader import open_records
from tfrcnn.exporting.options import Device, ExportOptions
from tfrcnn.exporting.publishing import publish_version
from tfrcnn.exporting.registry import get_exporter
from tfrcnn.exporting.search import find_fastest_options
from tfrcnn.inference import export_layout
from tfrcnn.models.fusion import compute_low_rank_factors
from tfrcnn.models.precision import has_fast_bfloat16
from tfrcnn.utils.errors import ConfigError, InputError, format_suggestion
from tfrcnn.utils.outputs import OutputGuard, PathLike

logger = logging.getLogger(__name__)

DEFAULT_FORMAT = "saved_model"


def export(
    model: ModelSource,
    export_dir: PathLike,
    *,
    device: Device = "cpu",
    overrides: Mapping[str, Any] | None = None,
    format: str | None = None,
    xla: bool = False,
    svd: bool = False,
    bfloat16: bool = False,
    float16: bool = False,
    optimize: bool = False,
    data: PathLike | Sequence[PathLike] = (),
    split: str | Sequence[str] = "val",
    max_loss: float = 1,
) -> str:
    """Writes a model as the next numbered version under `export_dir`, once it is verified.

    Args:
        model: a training directory, "voc", a .keras file or a model, which stays unchanged.
        export_dir: the base directory of the versions, local or gs://.
        device: what the export will run on, "cpu" or "gpu".
        overrides: config keys to change, such as {"detections.min_score": 0.3}.
        format: "saved_model", "onnx", "litert" or a name given to `register_exporter`. The
            default is "saved_model", or with `optimize` the faster of it and "litert".
        xla: whether a SavedModel for a GPU runs compiled, in batches.
        svd: whether to truncate the fully connected layers of the box head by SVD.
        bfloat16: whether to compute in bfloat16.
        float16: whether to compute in float16. It needs `xla`.
        optimize: whether to measure the lossy options on `data` and keep the fastest.
        data: the records for `optimize`.
        split: the splits of `data` to measure on.
        max_loss: the points of mAP that `optimize` may lose.

    Returns:
        The path of the new version.
    """
    base_directory = os.fspath(export_dir)
    precision = _get_precision(bfloat16, float16)
    _check_device(device)
    if optimize or data:
        _check_optimize(optimize, data, device, has_manual_options=bool(precision or svd or xla))
    options = _create_options(format or DEFAULT_FORMAT, device, precision, xla, svd)
    try:
        _check_base_directory(base_directory)
        existing_format = _get_existing_format(base_directory)
        if optimize and existing_format and not format:
            options = _create_options(existing_format, device)
        if existing_format not in (None, options.format):
            raise ConfigError(
                f"{base_directory} holds {existing_format} exports, and its clients expect those. "
                f"Give --format {existing_format}, or another --export_dir."
            )
        model = load_model(model, overrides)
        get_exporter(options.format).check_support(model.config, options)
        if optimize:
            records = open_records(data, split)
            records.require_images()
            candidates = _list_candidates(model.config, options, not (format or existing_format))
            options = find_fastest_options(model, records, candidates, max_loss)
        elif svd:
            options = replace(options, svd_factors=compute_low_rank_factors(model))
        version_directory = publish_version(model, base_directory, options)
    except tf.errors.OpError as error:  # what TensorFlow raises in place of OSError
        raise InputError(f"could not export to {base_directory}: {error.message}") from None
    accuracy = "" if options.is_exact else " Its results differ a little: run `tfrcnn evaluate`."
    logger.info("Exported %s for a %s: %s.%s", options.format, device.upper(), options, accuracy)
    return version_directory


def _get_precision(bfloat16: bool, float16: bool) -> str | None:
    if bfloat16 and float16:
        raise ConfigError("Expected at most one of --bfloat16 and --float16.")
    return "bfloat16" if bfloat16 else "float16" if float16 else None


def _check_device(device: str) -> None:
    if device not in (choices := get_args(Device.__value__)):
        raise ConfigError(f"There is no device {device!r}. {format_suggestion(device, choices)}")


def _check_optimize(optimize: bool, data: object, device: Device, has_manual_options: bool) -> None:
    if not optimize or not data:
        raise ConfigError("--optimize and --data go together: it measures on those records.")
    if has_manual_options:
        raise ConfigError("--optimize cannot be combined with --svd, --xla or a precision.")
    if (device == "gpu") != bool(tf.config.get_visible_devices("GPU")):
        raise ConfigError(
            f"--optimize times the model here, so it needs a machine that runs it on a {device}. "
            "Change --device, or hide the GPUs with CUDA_VISIBLE_DEVICES=-1."
        )


def _create_options(
    format: str, device: Device, precision: str | None = None, xla: bool = False, svd: bool = False
) -> ExportOptions:
    """Raises ConfigError for an option that the format lacks. The caller adds the SVD factors."""
    exporter = get_exporter(format)
    precision = precision or exporter.precisions[0]
    is_supported = {
        f"--device {device}": device in exporter.devices,
        f"--{precision}": precision in exporter.precisions,
        "--xla": exporter.supports_xla or not xla,
        "--svd": exporter.supports_svd or not svd,
    }
    if unsupported := [flag for flag, supported in is_supported.items() if not supported]:
        raise ConfigError(f"--format {format} does not support {' or '.join(unsupported)}.")
    return ExportOptions(format, device, precision, xla)


def _check_base_directory(base_directory: str) -> None:
    export_layout.require_loadable_path(base_directory)
    if "://" not in base_directory:
        OutputGuard().check_directory(base_directory, "--export_dir")
    if export_layout.get_export_format(base_directory):
        raise ConfigError(f"--export_dir {base_directory} is one version. Give its parent.")
    if is_model_directory(base_directory):
        raise ConfigError(f"--export_dir {base_directory} is a training directory. Choose another.")


def _get_existing_format(base_directory: str) -> str | None:
    latest_version = export_layout.find_version(base_directory)
    return export_layout.get_export_format(latest_version) if latest_version else None


def _list_candidates(
    config: Config, options: ExportOptions, may_change_format: bool
) -> list[ExportOptions]:
    """Returns `options`, followed by the other precisions and formats that are worth a trial."""
    candidates = [options]
    if "bfloat16" in get_exporter(options.format).precisions and has_fast_bfloat16():
        candidates.append(replace(options, precision="bfloat16"))
    if may_change_format and options.device == "cpu":
        int8_options = _create_options("litert", "cpu")
        try:
            get_exporter("litert").check_support(config, int8_options)
            candidates.append(int8_options)
        except ConfigError as error:
            logger.info("Skipping int8. %s", error)
    return candidates
