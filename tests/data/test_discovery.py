from tfrcnn.data.images.discovery import find_images, walk_files


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def get_relative_names(paths, directory):
    return [path.relative_to(directory).as_posix() for path in paths]


def test_find_images_selects_files_by_suffix(tmp_path):
    images = ["a.JPG", "b.jpe", "c.jp2", "d.ppm", "e.heic", "sub/f.tiff"]
    metadata = ["._a.jpg", ".cache/a.jpg", "__MACOSX/a.jpg"]
    other_files = ["SegmentationObject/a.png", "a.xml", "model.h5", "paper.pdf", "video.mpg"]
    create_files(tmp_path, images + metadata + other_files)
    assert get_relative_names(find_images(tmp_path), tmp_path) == images
    assert get_relative_names(walk_files(tmp_path), tmp_path) == sorted(images + other_files)


def test_links_are_followed_without_cycles(tmp_path):
    create_files(tmp_path, ["root/a.jpg", "elsewhere/b.jpg"])
    root = tmp_path / "root"
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "linked/cycle").symlink_to(root)
    (root / "broken.jpg").symlink_to(tmp_path / "missing.jpg")
    assert get_relative_names(find_images(root), root) == ["a.jpg", "broken.jpg", "linked/b.jpg"]
    actual = find_images(root, excluded_directories=[tmp_path / "elsewhere"])
    assert get_relative_names(actual, root) == ["a.jpg", "broken.jpg"]
