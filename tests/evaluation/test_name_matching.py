import unicodedata

import pytest

from tfrcnn.evaluation.name_matching import ImageIndex
from tfrcnn.utils.errors import DataError


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("/home/me/ds/val/0.jpg", ["val/0.jpg", "train/0.jpg"]),
        ("ds/val/0.jpg", ["val/0.jpg", "0.jpg"]),
        ("0.jpg", ["0.jpg", "val/0.jpg"]),
        ("0.jpg", ["val/0.jpg", "val/0.png"]),
        ("A.jpg", ["A.jpg", "a.jpg"]),
        ("..\\Val\\007.JPG", ["val/007.jpg", "train/007.jpg"]),
        ("copies/007.jpg", ["JPEGImages/007.jpg"]),
        ("ds/images/val/007.jpg", ["val/007", "train/007"]),
        ("7", ["val/007.jpg", "val/070.jpg"]),
        ("frame.001", ["frame.001.jpg", "frame.002.jpg"]),
        (unicodedata.normalize("NFD", "my café"), ["my café.jpg"]),
    ],
)
def test_name_matches_first_path(name, paths):
    assert ImageIndex(paths).get_index(name, "results") == 0


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("ds/train/0.jpg", "val/0.jpg"),
        ("ds/train/images/0.jpg", "val/images/0.jpg"),
        ("ds/images/train/0.jpg", "images/val/0.jpg"),
        ("C:\\ds\\day1\\left\\0.jpg", "day2/left/0.jpg"),
        ("ds/train/0.jpg", "val/0"),
    ],
)
def test_same_file_name_in_another_directory_is_rejected(name, path):
    with pytest.raises(DataError, match=f"is not in the data, .* only as '{path}'"):
        ImageIndex([path], ids=["0"]).get_index(name, "results")


def test_ambiguous_name_is_rejected():
    with pytest.raises(DataError, match="matches 2 images of the data: 'a/0.jpg', 'b/0.jpg'"):
        ImageIndex(["a/0.jpg", "b/0.jpg"]).get_index("0.jpg", "results")
