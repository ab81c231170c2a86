"""The export formats, by name."""

from tfrcnn.exporting.base import Exporter
from tfrcnn.exporting.litert import LiteRtExporter
from tfrcnn.exporting.onnx import OnnxExporter
from tfrcnn.exporting.saved_model import SavedModelExporter
from tfrcnn.inference import export_layout
from tfrcnn.utils.errors import ConfigError, format_suggestion

_EXPORTERS: dict[str, Exporter] = {
    "saved_model": SavedModelExporter(),
    "litert": LiteRtExporter(),
    "onnx": OnnxExporter(),
}


def register_exporter(name: str, exporter: Exporter) -> None:
    """Makes `tfrcnn.export(..., format=name)` use `exporter`.

    Args:
        name: the name of the format. A built-in format cannot be replaced.
        exporter: an instance of a subclass of `tfrcnn.Exporter`.
    """
    if name in export_layout.MODEL_FILES:
        raise ConfigError(f"{name!r} is a built-in export format. Choose another name.")
    if not isinstance(exporter, Exporter):
        raise ConfigError(f"Expected an instance of tfrcnn.Exporter. Received: {exporter=}")
    _EXPORTERS[name] = exporter


def get_exporter(name: str) -> Exporter:
    if name not in _EXPORTERS:
        raise ConfigError(f"There is no format {name!r}. {format_suggestion(name, _EXPORTERS)}")
    return _EXPORTERS[name]
