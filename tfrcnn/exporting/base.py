"""The base class of all export formats."""

from abc import ABC, abstractmethod

from tfrcnn.config import Config
from tfrcnn.exporting.options import ExportOptions
from tfrcnn.models import GeneralizedRCNN


class Exporter(ABC):
    """Writes a model in one format. `tfrcnn.register_exporter` makes a subclass available.

    `tfrcnn.export` checks the options against the attributes below, numbers the version, adds
    `assets.extra/`, and publishes the directory if neither `write` nor `verify` raises.

    Attributes:
        precisions: the precisions that the format has. The first is the default.
        devices: the devices that it runs on.
        supports_svd: whether `write` applies `options.svd_factors`.
        supports_xla: whether `write` applies `options.xla`.
    """

    precisions: tuple[str, ...] = ("float32",)
    devices: tuple[str, ...] = ("cpu", "gpu")
    supports_svd = False
    supports_xla = False

    def check_support(self, config: Config, options: ExportOptions) -> None:  # noqa: B027
        """Raises `tfrcnn.ConfigError` if a model with `config` cannot be exported here."""

    @abstractmethod
    def write(self, model: GeneralizedRCNN, directory: str, options: ExportOptions) -> None:
        """Writes the format's files.

        Args:
            model: a Keras model, which may be the caller's own and must be left unchanged.
            directory: a staging directory that holds only `assets.extra/`.
            options: the choices of the caller.
        """

    def verify(  # noqa: B027
        self, model: GeneralizedRCNN, directory: str, options: ExportOptions
    ) -> None:
        """Raises `tfrcnn.InputError` if the files in `directory` disagree with `model`."""
