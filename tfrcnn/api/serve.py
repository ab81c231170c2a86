"""The `serve` command as a function."""

import functools
import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from tfrcnn.inference.loading import ModelSource, load
from tfrcnn.inference.server.application import RequestLimits
from tfrcnn.inference.server.model_server import ModelServer, create_listener
from tfrcnn.inference.server.versions import VersionManager
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.outputs import PathLike


def serve(
    model: ModelSource,
    *,
    port: int = 8501,
    host: str = "127.0.0.1",
    model_name: str = "detector",
    overrides: Mapping[str, Any] | None = None,
    labels: PathLike | None = None,
    max_body_bytes: int = 32 * 2**20,
    max_queue_length: int = 32,
) -> ModelServer:
    """Starts serving a model through TF Serving's REST API, in background threads.

    Args:
        model: anything that `load` takes. An export's base directory is polled for new versions.
        port: the TCP port, or 0 for a free one.
        host: the address to listen on. The server has no authentication.
        model_name: NAME in the URL /v1/models/NAME.
        overrides: config values to change in `model`.
        labels: the label map of a SavedModel from the Object Detection API.
        max_body_bytes: a larger request gets status 413.
        max_queue_length: with this many requests in progress, another gets status 503.

    Returns:
        The running server. Call its `wait` to block, and `close` to stop it.
    """
    if not re.fullmatch(r"\w[\w.-]*", model_name, re.ASCII):
        raise ConfigError(f"Expected letters, digits, '_', '.' and '-'. Received: {model_name=}")
    if not host:
        raise ConfigError("Expected an address for host, such as 127.0.0.1. Received: host=''")
    limits = RequestLimits(max_body_bytes, max_queue_length)
    with ExitStack() as cleanup:
        # Binding comes first, so that a port in use is reported before the model is loaded.
        listener = cleanup.enter_context(create_listener(host, port))
        versions = VersionManager(
            model, functools.partial(load, overrides=overrides, labels=labels)
        )
        server = ModelServer(listener, versions, model_name, limits)
        cleanup.pop_all()
    return server
