"""Self-contained HTML pages: one template environment, and thumbnails with boxes and masks.

A page extends `base.html` and shows a `Thumbnail` with the `annotated_image` macro of `parts.html`.
"""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from PIL import Image

type Box = Sequence[float] | np.ndarray  # x1, y1, x2, y2

OUTLINE_COLORS = {"ground-truth": "#4be0a0", "false-positive": "#ff9045", "dashed": "#e8e8e8"}
_MASK_OPACITY = 0.4
_JPEG_QUALITY = 70


@dataclass(frozen=True)
class Outline:
    """An object to draw. Its label stays text in the page, so that any script is rendered."""

    box: Box
    label: str = ""
    style: str = "ground-truth"  # a key of OUTLINE_COLORS
    mask: np.ndarray | None = None  # [H, W] bool


@dataclass(frozen=True)
class Thumbnail:
    uri: str
    width: int
    height: int
    outlines: list[Outline]  # in percent of the thumbnail


def create_thumbnail(
    image: Image.Image, outlines: Iterable[Outline], max_size: int = 320, crop: Box | None = None
) -> Thumbnail:
    """Encodes an image as a small JPEG, with the masks blended in.

    Args:
        image: an RGB image.
        outlines: the objects, in the pixels of `image`. From a generator, only one mask is held
            in memory at a time.
        max_size: the limit on the thumbnail's width and height.
        crop: the region to show. By default, the whole image.
    """
    left, top, right, bottom = map(round, (0, 0, *image.size) if crop is None else crop)
    region, origin = (left, top, right, bottom), np.array([left, top] * 2)
    extent = np.array([right - left, bottom - top])
    width, height = (extent * min(max_size / extent.max(), 1)).round().clip(1).astype(int).tolist()
    thumbnail = image.resize((width, height), box=region, reducing_gap=2)
    relative_outlines = []
    for outline in outlines:
        fractions = (np.asarray(outline.box) - origin) / np.tile(extent, 2)
        relative_outlines.append(Outline(100 * fractions.clip(0, 1), outline.label, outline.style))
        if outline.mask is not None:
            alpha = Image.fromarray(outline.mask * np.uint8(255 * _MASK_OPACITY))
            alpha = alpha.resize(thumbnail.size, Image.Resampling.BOX, region)
            thumbnail.paste(OUTLINE_COLORS[outline.style], mask=alpha)
    jpeg = io.BytesIO()
    thumbnail.save(jpeg, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    uri = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    return Thumbnail(uri, width, height, relative_outlines)


def render_page(package: str, template: str, /, **values: Any) -> str:
    """Renders a template from the `templates` directory of `package`. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, "tfrcnn")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": format_percent, "thousands": "{:,}".format}
    environment.globals["outline_colors"] = OUTLINE_COLORS
    return environment.get_template(template).render(values)


def format_percent(fraction: float | None) -> str:
    """Formats 0.612 as "61.2", the way that APs are quoted."""
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"
