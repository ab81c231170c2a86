"""Draws a VOC data set of shapes on cluttered backgrounds."""

import random
from collections.abc import Mapping
from pathlib import Path

from PIL import Image, ImageColor, ImageDraw

IMAGE_SIZES = ((320, 240), (240, 320))
CLASSES = ("circle", "square", "triangle")
MAX_SHAPE_COUNT, CLUTTER_LINE_COUNT = 4, 10

Box = tuple[int, int, int, int]  # x1, y1, x2, y2, with both ends included


def generate_dataset(
    directory: Path, counts: Mapping[str, int], seed: int = 0
) -> dict[str, list[Path]]:
    """Writes as many images as `counts` gives for each split, and returns their paths."""
    rng = random.Random(seed)
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    paths = {}
    for split, count in counts.items():
        paths[split] = [
            directory / "JPEGImages" / f"{split}_{index:04d}.jpg" for index in range(count)
        ]
        for path in paths[split]:
            image, objects = _draw_scene(rng)
            image.save(path, quality=92)
            (directory / "Annotations" / f"{path.stem}.xml").write_text(_format_xml(image, objects))
        stems = "".join(f"{path.stem}\n" for path in paths[split])
        (directory / "ImageSets/Main" / f"{split}.txt").write_text(stems)
    return paths


def _draw_scene(rng: random.Random) -> tuple[Image.Image, list[tuple[str, Box]]]:
    width, height = rng.choice(IMAGE_SIZES)
    image = Image.new("RGB", (2, 2))
    image.putdata([_choose_color(rng, saturation=30, lightness=85) for _ in range(4)])
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(image)
    for _ in range(CLUTTER_LINE_COUNT):
        endpoints = [(rng.randrange(width), rng.randrange(height)) for _ in range(2)]
        draw.line(endpoints, _choose_color(rng, saturation=30, lightness=65), width=2)

    objects: list[tuple[str, Box]] = []
    for _ in range(MAX_SHAPE_COUNT):
        side, name = rng.randint(40, 110), rng.choice(CLASSES)
        left, top = rng.randrange(width - side), rng.randrange(height - side)
        box = (left, top, left + side, top + side)
        if not any(_intersects(box, placed_box) for _, placed_box in objects):
            _draw_shape(draw, name, box, _choose_color(rng, saturation=70, lightness=45))
            objects.append((name, box))
    return image, objects


def _draw_shape(draw: ImageDraw.ImageDraw, name: str, box: Box, color: tuple[int, ...]) -> None:
    left, top, right, bottom = box
    if name == "circle":
        draw.ellipse(box, color)
    elif name == "square":
        draw.rectangle(box, color)
    else:
        draw.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], color)


def _choose_color(rng: random.Random, saturation: int, lightness: int) -> tuple[int, ...]:
    return ImageColor.getrgb(f"hsl({rng.randrange(360)}, {saturation}%, {lightness}%)")


def _intersects(box1: Box, box2: Box) -> bool:
    return all(box1[axis] <= box2[axis + 2] and box2[axis] <= box1[axis + 2] for axis in (0, 1))


def _format_xml(image: Image.Image, objects: list[tuple[str, Box]]) -> str:
    lines = [f"<size><width>{image.width}</width><height>{image.height}</height></size>"]
    for name, box in objects:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        corners = "".join(f"<{tag}>{pixel + 1}</{tag}>" for tag, pixel in tags)  # VOC counts from 1
        lines.append(f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>")
    return "<annotation>\n  " + "\n  ".join(lines) + "\n</annotation>\n"
