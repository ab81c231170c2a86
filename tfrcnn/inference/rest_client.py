"""A client of TF Serving's REST API."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import numpy as np
import urllib3

from tfrcnn.inference.inputs import ImageError
from tfrcnn.inference.payloads import create_predict_request
from tfrcnn.inference.remote import (
    ClientOptions,
    RemoteDetector,
    ServerTimeoutError,
    ServerUnavailableError,
)
from tfrcnn.utils.errors import ConfigError, InputError, ServerError
from tfrcnn.utils.text import escape_text

_MODEL_URL = re.compile(r"(\w+://.+/v1/models/[^/:]+(?:/(?:versions|labels)/[^/:]+)?)(:predict|/)?")
_MAX_CONNECT_SECONDS = 5.0
_MAX_CONNECTION_COUNT = 8
_MAX_ERROR_BYTES = 500
_ERRORS_BY_STATUS: Mapping[int, type[InputError]] = {
    HTTPStatus.BAD_REQUEST: ImageError,
    HTTPStatus.CONTENT_TOO_LARGE: ImageError,
    HTTPStatus.REQUEST_TIMEOUT: ServerTimeoutError,
    HTTPStatus.GATEWAY_TIMEOUT: ServerTimeoutError,
    HTTPStatus.TOO_MANY_REQUESTS: ServerUnavailableError,
    HTTPStatus.BAD_GATEWAY: ServerUnavailableError,
    HTTPStatus.SERVICE_UNAVAILABLE: ServerUnavailableError,
}


class RestDetector(RemoteDetector):
    """Runs the model at http://HOST:PORT/v1/models/NAME[/versions/N]."""

    timeout_hint = "the server's --rest_api_timeout_in_ms, or the client's timeout"

    def __init__(self, url: str, options: ClientOptions) -> None:
        match = _MODEL_URL.fullmatch(url)
        if not match:
            raise ConfigError(f"{url}: names no model. Write http://HOST:8501/v1/models/NAME.")
        timeout = urllib3.Timeout(
            connect=min(options.timeout, _MAX_CONNECT_SECONDS), read=options.timeout
        )
        self._pool = urllib3.PoolManager(
            maxsize=_MAX_CONNECTION_COUNT, retries=False, timeout=timeout
        )
        super().__init__(match[1], options)

    def _fetch_tensor_names(self) -> set[str]:
        return set(re.findall(r"\w+", str(self._send_request("GET", "/metadata"))))

    def _predict(
        self, signature: str, strings: Sequence[bytes], proposals: Sequence[np.ndarray]
    ) -> Sequence[Mapping[str, Any]]:
        body = create_predict_request(signature, strings, proposals)
        return self._send_request("POST", ":predict", body)["predictions"]

    def _send_request(self, method: str, url_suffix: str, body: Any = None) -> Any:
        try:
            response = self._pool.request(method, self.url + url_suffix, json=body, redirect=False)
        except urllib3.exceptions.ReadTimeoutError:
            raise ServerTimeoutError(
                f"{self.url}: timed out after {self.options.timeout:g} s"
            ) from None
        except urllib3.exceptions.HTTPError as error:
            raise ServerUnavailableError(
                f"{self.url}: no response ({escape_text(error)}). Check that the server runs, and "
                "that this is its REST port (usually 8501), not its gRPC port."
            ) from None
        try:
            content = response.json()
            if response.status == HTTPStatus.OK:
                return content
            message = content["error"]
        except LookupError, TypeError, ValueError:  # such as a proxy's HTML page
            message = response.data[:_MAX_ERROR_BYTES].decode(errors="replace")
        error_type = _ERRORS_BY_STATUS.get(response.status, ServerError)
        raise error_type(f"{self.url} returned {response.status}: {escape_text(message)}")
