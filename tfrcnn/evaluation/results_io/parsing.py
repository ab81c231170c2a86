"""What the readers of all result formats share."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic

from tfrcnn.evaluation.tables import DetectionTable
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.rle import RLE, decode_runs, encode_runs, rasterize_polygons
from tfrcnn.utils.errors import DataError

FORMATS_HINT = (
    "--detections takes a directory of comp4_det_test_CLASS.txt files, COCO results JSON, "
    "or the JSON Lines of `tfrcnn detect --json`."
)

Box = Annotated[list[pydantic.FiniteFloat], pydantic.Field(min_length=4, max_length=4)]

_POLYGONS_ADAPTER = pydantic.TypeAdapter(
    list[Annotated[list[pydantic.FiniteFloat], pydantic.Field(min_length=6)]]
)
_NON_SPACE = re.compile(r"\S")


class ParsedResults(NamedTuple):
    """Detections whose class indices refer to `labels`, the file's own class names."""

    detections: DetectionTable
    labels: list[str]


def read_text(path: Path) -> str:
    """Reads Unicode text. There is no size limit, because large data sets have large results."""
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise DataError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None


def parse_json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Yields the first line number and the value of each JSON value in `text`."""
    decoder = json.JSONDecoder()
    line_number, start, end = 1, 0, 0
    while match := _NON_SPACE.search(text, end):
        line_number += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}: invalid or truncated JSON: {error}. {FORMATS_HINT}") from None
        yield line_number, value


def validate_value[Value](
    adapter: pydantic.TypeAdapter[Value], value: Any, location: object, hint: str = FORMATS_HINT
) -> Value:
    """Returns `value` coerced to the adapter's type, or raises DataError for the first error."""
    try:
        return adapter.validate_python(value)
    except pydantic.ValidationError as error:
        details = error.errors(include_input=False)[0]
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in details["loc"])
        parts = filter(None, [str(location), keys.lstrip("."), details["msg"].lower()])
        raise DataError(f"{': '.join(parts)}. {hint}") from None


def factorize[Value](values: Sequence[Value]) -> tuple[np.ndarray, list[Value]]:
    """Returns each value's index [N] into the distinct values, and the distinct values."""
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(indices.__getitem__, values), int, len(values)), list(indices)


def check_image_size(
    width: int | None, height: int | None, image: Annotation, location: object
) -> None:
    """Raises DataError if the detections refer to an image of another size than the data's."""
    pairs = [(width, image.width), (height, image.height)]
    if any(declared and actual and declared != actual for declared, actual in pairs):
        raise DataError(
            f"{location}: image {image.filename!r} is {width}x{height} here and {image.width}x"
            f"{image.height} in the data. Detect on the original images, upright."
        )


def parse_mask(segmentation: Any, image: Annotation, location: object) -> RLE | None:
    """Converts COCO polygons or run lengths to a compressed RLE of the image's size."""
    if not segmentation:
        return None
    try:
        if isinstance(segmentation, list):
            polygons = validate_value(_POLYGONS_ADAPTER, segmentation, location, "Write an RLE.")
            vertices = [np.reshape(polygon, (-1, 2)) for polygon in polygons]
            return rasterize_polygons(vertices, image.height, image.width)
        run_lengths = decode_runs(segmentation)
    except ValueError as error:
        raise DataError(f"{location}: invalid segmentation: {error}.") from None
    height, width = map(int, segmentation["size"])
    check_image_size(width, height, image, location)
    if isinstance(segmentation["counts"], str):
        return {"size": [height, width], "counts": segmentation["counts"]}
    return encode_runs(run_lengths, height, width)
