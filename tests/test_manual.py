"""Runs the manual's `tfrcnn` commands and Python as they stand, with the training cut short."""

import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import tfrcnn
from tfrcnn.cli.__main__ import main
from tfrcnn.config.loading import override
from tfrcnn.data.synthetic_shapes import CLASSES, generate_dataset

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))
SHORT = {
    "backbone.weights": "none",
    "image.min_size": 64,
    "image.max_size": 96,
    "augment.scales": [1],
    "head.samples": 8,
    "precision": "float32",
    "train.steps": 1,
    "train.xla": False,
}
NARROW_HEAD = {"head.fc_width": 32}
SERVER, COCO_FILE = "localhost", "fasterrcnn_resnet50_fpn_coco-258fb6c6.pth"


def find_blocks(page):
    """Returns the language and code of each block. Other tests cover those that need a server."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in blocks if SERVER not in code]


def run_blocks(blocks):
    image = Path("photo.jpg")
    namespace = {"tfrcnn": tfrcnn, "keras": keras, "__name__": "__main__"}
    namespace |= {"file_bytes": image.read_bytes(), "rgb_array": np.array(Image.open(image))}
    for language, code in blocks:
        if language == "python":
            exec(code, namespace)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("tfrcnn ") and not line.startswith("tfrcnn serve"):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.fixture(scope="module", autouse=True)
def short_training():
    train, load_config = tfrcnn.train, tfrcnn.load_config

    def train_briefly(config, *args, overrides=None, **kwargs):
        return train(config, *args, overrides=(overrides or {}) | SHORT | NARROW_HEAD, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfrcnn, "train", train_briefly)
        patch.setattr(tfrcnn, "load_config", lambda *args: override(load_config(*args), SHORT))
        yield


@pytest.fixture(scope="module")
def project(tmp_path_factory, short_training):
    """A directory with the files that the manual assumes, after the README's commands."""
    with chdir(directory := tmp_path_factory.mktemp("manual")):
        images = generate_dataset(directory / "dataset", {"train": 4, "val": 2})
        for xml in directory.glob("dataset/Annotations/*.xml"):
            xml.write_text(
                xml.read_text()
                .replace(CLASSES[0], "cat")
                .replace(CLASSES[1], "dog")
                .replace(CLASSES[2], "horse")
            )
        shutil.copy(images["val"][0], "photo.jpg")
        shutil.copytree("dataset/JPEGImages", "photos")
        write_polygon_dataset(Path("polygons"), images)
        run_blocks(block for block in find_blocks(README) if COCO_FILE not in block[1])

        Path("results").mkdir()
        Path("results/comp4_det_test_dog.txt").write_text("val_0000 0.9 1 1 50 50\n")
        Path("old_records").mkdir()
        shutil.copy("records/label_map.pbtxt", "old_records")
        for split, old_split in [("train", "train"), ("val", "test")]:
            shutil.copy(
                next(directory.glob(f"records/{split}-*")), f"old_records/{old_split}.record"
            )
    return directory


def write_polygon_dataset(directory, images):
    for split, paths in images.items():
        (directory / split).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, directory / split)
            shape = {
                "label": "dog",
                "points": [[20, 20], [200, 40], [90, 200]],
                "shape_type": "polygon",
            }
            content = json.dumps({"imagePath": path.name, "shapes": [shape]})
            (directory / split / path.name).with_suffix(".json").write_text(content)


def test_readme_leads_from_labeled_images_to_an_export(project):
    for path in ["report.html", "drawn/photo.jpg", "export/1/saved_model.pb", "from_voc/model.npz"]:
        assert (project / path).exists()


def test_the_readme_fine_tunes_torchvisions_weights(project):
    from tests import peer

    [block] = [block for block in find_blocks(README) if COCO_FILE in block[1]]
    with chdir(project):
        detector = peer.create_detector("faster_rcnn_resnet50_fpn", output_count=91)
        peer.torch.save(detector.state_dict(), COCO_FILE)
        run_blocks([block])
    assert (project / "from_coco/model.npz").exists()


@pytest.mark.parametrize("page", list(filter(find_blocks, PAGES)), ids=lambda page: page.stem)
def test_the_commands_of_each_page_run(page, project):
    with chdir(project):
        run_blocks(find_blocks(page))


def test_links_resolve():
    for page in [*ROOT.glob("*.md"), *PAGES, ROOT / "tfrcnn/bundled/README.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles
                ], f"{path}#{anchor}"
