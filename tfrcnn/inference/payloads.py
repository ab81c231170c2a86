"""Images in the forms that the string signatures take."""

import base64
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfrcnn.data.images import pil_io
from tfrcnn.data.records.protos import Example
from tfrcnn.data.records.schema import IMAGE_ENCODED
from tfrcnn.inference.inputs import DecodedImage
from tfrcnn.inference.interface import INPUT, PROPOSALS

# Pillow applies an orientation that only the XMP data states. An export does not.
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(="|>)[2-8]')


def encode_for_server(image: DecodedImage) -> bytes:
    """Returns a JPEG file unchanged, and anything that a server might read differently as PNG.

    16-bit samples are kept, because only the server knows how its model scales them.
    """
    if not isinstance(image.source, str | os.PathLike | bytes):
        return encode_png(image.rgb)
    file = image.source if isinstance(image.source, bytes) else Path(image.source).read_bytes()
    with pil_io.open_image(file) as header:
        file_format, mode = header.format, header.mode
        is_16_bit_png = file_format == "PNG" and pil_io.has_high_bit_depth(header)
    if (file_format in ("JPEG", "MPO") or is_16_bit_png) and not _XMP_ORIENTATION.search(file):
        return file
    if mode.startswith("I;16"):
        return encode_png(pil_io.read_pixels(file, image.is_upright)[..., 0])
    return encode_png(image.rgb)


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def encode_example(encoded: bytes) -> bytes:
    """Returns a serialized tf.train.Example that holds only the image file."""
    feature = {IMAGE_ENCODED: {"bytes_list": {"value": [encoded]}}}
    return Example(features={"feature": feature}).SerializeToString()


def pad_proposals(proposals: Sequence[np.ndarray]) -> np.ndarray:
    """Stacks each image's boxes [R, 4] into [B, max R, 4], padded with zeros."""
    max_count = max([1, *map(len, proposals)])
    return np.array([np.pad(boxes, [(0, max_count - len(boxes)), (0, 0)]) for boxes in proposals])


def create_predict_request(
    signature: str, strings: Sequence[bytes], proposals: Sequence[np.ndarray] = ()
) -> dict[str, Any]:
    """Returns a REST request's body in row format. `proposals` are normalized boxes [R, 4]."""
    instances: list[Any] = [{"b64": base64.b64encode(string).decode()} for string in strings]
    for row, boxes in enumerate(pad_proposals(proposals)):
        instances[row] = {INPUT: instances[row], PROPOSALS: boxes.tolist()}
    return {"signature_name": signature, "instances": instances}
