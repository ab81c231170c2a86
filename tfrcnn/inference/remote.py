"""What the REST and gRPC clients share: retries, batch splitting and cancellation."""

import contextvars
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrcnn.inference import interface
from tfrcnn.inference.detector import DecodedImage, Detector
from tfrcnn.inference.inputs import ImageError
from tfrcnn.inference.payloads import encode_example, encode_for_server
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import ConfigError, ServerError

_INITIAL_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 5.0

# Set in a request thread: the event that signals that nobody waits for its result any longer.
_cancellation = contextvars.ContextVar[threading.Event]("cancellation")


class ServerUnavailableError(ServerError):
    """The server is unreachable or busy. The same request may succeed later."""


class ServerTimeoutError(ServerError):
    """The request exceeded the client's or the server's timeout. A smaller one may succeed."""


@dataclass(frozen=True)
class ClientOptions:
    """The keyword arguments of `load` for a URL.

    Attributes:
        batch_size: the number of images in a request. A timeout halves it.
        timeout: the seconds to wait for each response.
        retries: how often to repeat a request that finds the server unreachable, busy or slow.
    """

    batch_size: int = 4
    timeout: float = 60.0
    retries: int = 3

    def __post_init__(self) -> None:
        if self.batch_size < 1 or self.timeout <= 0 or self.retries < 0:
            raise ConfigError(
                f"Expected batch_size >= 1, timeout > 0 and retries >= 0. Received: {self}"
            )


class RemoteDetector(Detector):
    """A client of a model server. It needs no TensorFlow."""

    timeout_hint = "the client's timeout"

    def __init__(self, url: str, options: ClientOptions) -> None:
        self.url, self.options, self.batch_size = url, options, options.batch_size
        try:
            tensor_names = self._call_with_retries(self._fetch_tensor_names)
        except ImageError as error:
            raise ServerError(error) from None
        if interface.CLASS_NAMES not in tensor_names:
            raise ServerError(f"{url}: not a tfrcnn model. Serve the output of `tfrcnn export`.")
        self.uses_precomputed_proposals = interface.PROPOSALS in tensor_names

    @abstractmethod
    def _fetch_tensor_names(self) -> Collection[str]:
        """Returns the names of the inputs and outputs of the model's signatures."""

    @abstractmethod
    def _predict(
        self, signature: str, strings: Sequence[bytes], proposals: Sequence[np.ndarray]
    ) -> Sequence[Mapping[str, Any]]:
        """Sends one request and returns the outputs of each image."""

    def _create_executor(self) -> Executor:
        return _DaemonExecutor()

    def _detect_batch(self, images: Sequence[DecodedImage]) -> list[Detections]:
        results: list[Detections] = []
        timeout_count = 0
        while pending := images[len(results) :][: self.batch_size]:
            try:
                results += self._request_detections(pending)
            except ServerTimeoutError as error:
                timeout_count += 1
                if len(pending) == 1 and timeout_count > self.options.retries:
                    raise ServerError(
                        f"{error}. A single image exceeds the timeout. Raise {self.timeout_hint}."
                    ) from None
                self.batch_size = min(self.batch_size, max(1, len(pending) // 2))
        return results

    def _request_detections(self, images: Sequence[DecodedImage]) -> list[Detections]:
        signature, strings = interface.ENCODED_SIGNATURE, list(map(encode_for_server, images))
        if not images[0].is_upright:
            signature, strings = interface.EXAMPLE_SIGNATURE, list(map(encode_example, strings))
        proposals = [
            interface.normalize_boxes(image.proposals, image.rgb)
            for image in images
            if image.proposals is not None
        ]
        try:
            rows = self._call_with_retries(lambda: self._predict(signature, strings, proposals))
            return [
                interface.parse_signature_outputs(row, *image.rgb.shape[:2])
                for row, image in zip(rows, images, strict=True)
            ]
        except ImageError as error:
            raise ImageError(f"{images[0].name}: {error}") from None
        except LookupError, TypeError, ValueError:
            raise ServerError(
                f"{self.url}: the response holds no detections. Check the URL."
            ) from None

    def _call_with_retries[Result](self, request: Callable[[], Result]) -> Result:
        cancellation = _cancellation.get(threading.Event())
        retry_count, backoff_seconds = 0, 0.0
        while not cancellation.wait(backoff_seconds):
            try:
                return request()
            except ServerUnavailableError:
                if retry_count == self.options.retries:
                    raise
            backoff_seconds = min(_INITIAL_BACKOFF_SECONDS * 2**retry_count, _MAX_BACKOFF_SECONDS)
            retry_count += 1
        raise CancelledError


class _DaemonExecutor(Executor):
    """Runs each call in a daemon thread, and cancels further requests on shutdown.

    ThreadPoolExecutor joins its threads, so a stalled server would delay Ctrl-C by the timeout.
    """

    def __init__(self) -> None:
        self._cancellation = threading.Event()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            _cancellation.set(self._cancellation)
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="tfrcnn-request", daemon=True).start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._cancellation.set()
