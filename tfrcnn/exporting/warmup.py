"""The requests that TF Serving replays before it takes traffic, since a first run is slow."""

from collections.abc import Iterable, Sequence

import tensorflow as tf

from tfrcnn.inference import interface

_LENGTH_DELIMITED = 2  # a protobuf wire type


def write_warmup_requests(path: str, requests: Iterable[tuple[str, Sequence[tf.Tensor]]]) -> None:
    """Writes a TFRecord file of PredictionLogs, one for each pair of signature name and inputs."""
    with tf.io.TFRecordWriter(path) as writer:
        for signature, inputs in requests:
            writer.write(_serialize_prediction_log(signature, inputs))


def _serialize_prediction_log(signature: str, inputs: Sequence[tf.Tensor]) -> bytes:
    """Needs no tensorflow-serving-api, whose releases pin TensorFlow's version and lag it."""
    request = _encode_field(1, _encode_field(3, signature.encode()))  # model_spec.signature_name
    for name, tensor in zip(interface.INPUTS, inputs, strict=False):
        proto = tf.make_tensor_proto(tensor).SerializeToString()
        map_entry = _encode_field(1, name.encode()) + _encode_field(2, proto)
        request += _encode_field(2, map_entry)  # PredictRequest.inputs
    return _encode_field(6, _encode_field(1, request))  # PredictionLog.predict_log.request


def _encode_field(field_number: int, content: bytes) -> bytes:
    tag = field_number << 3 | _LENGTH_DELIMITED
    return _encode_varint(tag) + _encode_varint(len(content)) + content


def _encode_varint(value: int) -> bytes:
    high_bits, low_bits = divmod(value, 128)
    return bytes([low_bits + 128]) + _encode_varint(high_bits) if high_bits else bytes([low_bits])
