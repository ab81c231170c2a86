"""Drawing boxes, captions and masks on an image."""

import colorsys
import functools
from collections.abc import Iterable, Sequence
from itertools import filterfalse

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfrcnn.utils.text import escape_text

type Color = tuple[int, ...]
type Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MAX_CAPTION_AREA_FRACTION = 0.08
_MIN_CAPTION_COUNT = 5
_MASK_ALPHA = 110  # of 255
# Pillow's default font covers little beyond ASCII. These ship with Linux, macOS or Windows.
_UNICODE_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "Arial Unicode.ttf",
    "msyh.ttc",
    "arial.ttf",
)


def get_class_color(class_id: int) -> Color:
    """Returns a light color. Steps of the golden ratio keep the hues of nearby ids far apart."""
    hue = class_id * _GOLDEN_RATIO % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.65, 1.0))


def draw_masks(
    image: Image.Image, crops: Iterable[tuple[np.ndarray, int, int]], colors: Sequence[Color]
) -> None:
    """Tints each crop (bool mask, top, left) in place."""
    for (mask, top, left), color in zip(crops, colors, strict=True):
        image.paste(color, (left, top), Image.fromarray(mask * np.uint8(_MASK_ALPHA)))


def draw_boxes(image: Image.Image, boxes: np.ndarray, colors: Sequence[Color]) -> None:
    """Outlines boxes [D, 4] (x1, y1, x2, y2) in place, with the first on top."""
    draw, line_width = ImageDraw.Draw(image), _get_line_width(image)
    for (x1, y1, x2, y2), color in zip(boxes[::-1].tolist(), colors[::-1], strict=True):
        draw.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=color, width=line_width)


def draw_captions(
    image: Image.Image, boxes: np.ndarray, captions: Sequence[str], colors: Sequence[Color]
) -> None:
    """Writes a caption above each box in place, with the first on top.

    In a crowded image the later captions are omitted, because they would hide the objects.
    """
    draw, line_width = ImageDraw.Draw(image), _get_line_width(image)
    remaining_area = _MAX_CAPTION_AREA_FRACTION * image.width * image.height
    layouts: list[tuple] = []
    for (x1, y1, _, _), caption, color in zip(boxes.tolist(), captions, colors, strict=True):
        if remaining_area < 0 and len(layouts) >= _MIN_CAPTION_COUNT:
            break
        text, font = _choose_font(f" {escape_text(caption)} ", size=max(11, 7 * line_width))
        _, _, width, height = draw.textbbox((0, 0), text, font)
        left, top = max(0, min(x1, image.width - width)), max(0, y1 - height - line_width)
        layouts.append(((left, top, left + width, top + height + line_width), text, font, color))
        remaining_area -= width * height
    for rectangle, text, font, color in reversed(layouts):
        draw.rectangle(rectangle, fill=color)
        draw.text(rectangle[:2], text, fill="black", font=font)


def _get_line_width(image: Image.Image) -> int:
    return max(1, round(max(image.size) / 400))


def _choose_font(text: str, size: int) -> tuple[str, Font]:
    """Returns the text and a font that can show it, or else its code points and the default."""
    if font := _find_font("".join(filterfalse(str.isascii, text)), size):
        return text, font
    return _choose_font(text.encode("ascii", "backslashreplace").decode(), size)


@functools.lru_cache(maxsize=1024)
def _find_font(text: str, size: int) -> Font | None:
    """Returns a font that has a glyph for each character of `text`, if one is installed."""
    if text.isascii():
        return ImageFont.load_default(size)
    for name in _UNICODE_FONTS:
        try:
            font = ImageFont.truetype(name, size)
        except OSError:
            continue
        missing_glyph = bytes(font.getmask("\uffff"))
        if all(bytes(font.getmask(character)) != missing_glyph for character in text):
            return font
    return None
