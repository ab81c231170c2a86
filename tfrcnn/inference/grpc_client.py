"""A client of TF Serving's gRPC API."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import grpc
import numpy as np

from tfrcnn.inference import interface
from tfrcnn.inference import serving_protos as protos
from tfrcnn.inference.inputs import ImageError
from tfrcnn.inference.payloads import pad_proposals
from tfrcnn.inference.remote import (
    ClientOptions,
    RemoteDetector,
    ServerTimeoutError,
    ServerUnavailableError,
)
from tfrcnn.utils.errors import ConfigError, InputError, ServerError
from tfrcnn.utils.text import escape_text

_MODEL_URL = re.compile(
    r"(?i:grpc)://(?P<address>[^/]+:\d+)(?:/v1/models)?/(?P<name>[^/:]+)"
    r"(?:/versions/(?P<version>\d{1,18})|/labels/(?P<label>[^/:]+))?/?"
)
_SERVICE = "/tensorflow.serving.PredictionService"
# A response with masks exceeds the default limit of 4 MB.
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1)]
_ERRORS_BY_STATUS: Mapping[grpc.StatusCode, type[InputError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: ImageError,
    grpc.StatusCode.DEADLINE_EXCEEDED: ServerTimeoutError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: ServerUnavailableError,
    grpc.StatusCode.UNAVAILABLE: ServerUnavailableError,
}


class GrpcDetector(RemoteDetector):
    """Runs the model at grpc://HOST:PORT/NAME[/versions/N], over an unencrypted channel."""

    def __init__(self, url: str, options: ClientOptions) -> None:
        match = _MODEL_URL.fullmatch(url)
        if not match:
            raise ConfigError(f"{url}: names no port or no model. Write grpc://HOST:8500/NAME.")
        self._model_spec = {
            "name": match["name"],
            "version": {"value": int(match["version"])} if match["version"] else None,
            "version_label": match["label"],
        }
        self._channel = grpc.insecure_channel(match["address"], _CHANNEL_OPTIONS)
        super().__init__(url, options)

    def _fetch_tensor_names(self) -> set[str]:
        request = protos.MetadataRequest(
            model_spec=self._model_spec, metadata_field=["signature_def"]
        )
        response = self._call_method("GetModelMetadata", request, protos.MetadataResponse)
        return {
            tensor.key
            for metadata in response.metadata
            for signature in metadata.value.value.signature_def
            for tensor in (*signature.value.inputs, *signature.value.outputs)
        }

    def _predict(
        self, signature: str, strings: Sequence[bytes], proposals: Sequence[np.ndarray]
    ) -> Sequence[Mapping[str, Any]]:
        request = protos.PredictRequest(model_spec=self._model_spec | {"signature_name": signature})
        request.inputs.add(key=interface.INPUT, value=_encode_tensor(np.array(strings, object)))
        if proposals:
            request.inputs.add(
                key=interface.PROPOSALS, value=_encode_tensor(pad_proposals(proposals))
            )
        response = self._call_method("Predict", request, protos.PredictResponse)
        outputs = {output.key: _decode_tensor(output.value) for output in response.outputs}
        return [
            {name: rows[index] for name, rows in outputs.items()} for index in range(len(strings))
        ]

    def _call_method(self, name: str, request: Any, response_type: Any) -> Any:
        method = self._channel.unary_unary(
            f"{_SERVICE}/{name}", type(request).SerializeToString, response_type.FromString
        )
        try:
            return method(request, timeout=self.options.timeout)
        except grpc.RpcError as error:
            message = f"{self.url} returned {error.code().name}: {escape_text(error.details())}"
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                message += ". Check that the server runs, and that this is its gRPC port."
            raise _ERRORS_BY_STATUS.get(error.code(), ServerError)(message) from None


def _encode_tensor(array: np.ndarray) -> dict[str, Any]:
    """Returns the fields of a tensor message, for an array of bytes objects or of floats."""
    shape = {"dim": [{"value": size} for size in array.shape]}
    if array.dtype == object:
        return {"dtype": protos.DT_STRING, "tensor_shape": shape, "string_val": list(array.flat)}
    content = array.astype("<f4").tobytes()
    return {"dtype": protos.DT_FLOAT, "tensor_shape": shape, "tensor_content": content}


def _decode_tensor(tensor: Any) -> np.ndarray:
    if tensor.dtype == protos.DT_STRING:
        values = np.array(tensor.string_val, object)
    elif tensor.tensor_content:
        values = np.frombuffer(tensor.tensor_content, "<f4")
    else:
        values = np.array(tensor.float_val, np.float32)
    return values.reshape([size.value for size in tensor.tensor_shape.dim])
