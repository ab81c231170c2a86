import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrcnn.data.records.label_files import read_label_file
from tfrcnn.data.records.label_map import format_label_map, read_label_map
from tfrcnn.utils.errors import InputError


def read_from_text(tmp_path, text):
    (tmp_path / "map.pbtxt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_label_map(tmp_path / "map.pbtxt")


@pytest.mark.parametrize(
    "text",
    [
        "item {\n id: 1\n name: 'Dog'\n}\nitem {\n id: 5\n name: 'кот'\n}\n",
        "\ufeff# it's mine\ritem {\r\n\tid : 1\r\n name : ' Dog '\r\n}\r\nitem{id:5 name:'кот'}",
        "ITEM { ID: 5, Name: \"кот\" }, Item: { Name: 'Dog'; Id: 1 }",
        r"item { id: 1 name: 'Dog' } item { id: 5 name: '\320\272\320\276\321\202' }",
        "item { id: 0 name: 'background' } item { id: 1 name: '/m/0bt9lr' display_name: 'Dog' }"
        "item { id: 5 name: 'кот' keypoints { id: 0 label: 'nose' } frequency: RARE }",
    ],
)
def test_text_variants_give_same_result(tmp_path, text):
    assert list(read_from_text(tmp_path, text).items()) == [(1, "Dog"), (5, "кот")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("item { id: 0 name: 'dog' }", "id from 1"),
        ("item { name: 'dog' }", "id from 1"),
        ("item { id: 1 }", "no name"),
        ("item { id: 1 name: 'a' } item { id: 1 name: 'b' }", "both have id 1"),
        ("item { id: 1 name: dog }", "Write each class as"),
        ("", "no class"),
        ("item { id: 1 name: 'кот' }".encode("cp1251"), "UTF-8"),
    ],
)
def test_invalid_label_map_error_names_file_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"map.pbtxt.*{cause}"):
        read_from_text(tmp_path, text)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text().map(str.strip).filter(bool), min_size=1, max_size=4, unique=True))
def test_label_map_round_trips_any_names(tmp_path_factory, names):
    directory = tmp_path_factory.getbasetemp()
    assert read_from_text(directory, format_label_map(names)) == dict(enumerate(names, 1))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "\ufeff# my classes\r\n__background__\r\ncat \r\n\r\nN/A\r\nbig  dog"),
        ("names.txt", "item { id: 3 name: 'big dog' }\nitem { id: 1 name: 'cat' }"),
        ("labelmap.txt", "# label:color\ncat:1,2,3::\nbackground:0,0,0::\nN/A:::\nbig dog:::"),
        ("data.yaml", "nc: 3\nnames: [cat, N/A, big dog]"),
    ],
)
def test_label_file_forms_give_same_ids(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_label_file(tmp_path / name) == {1: "cat", 3: "big dog"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("???\ncat", "line 1: expected a class name"),
        ("cat:1,2,3::\njunk", "line 2: expected label:color_rgb"),
        ("cat\ndog\ncat", "'cat' is listed 2 times"),
        ("# nothing", "lists no class"),
    ],
)
def test_invalid_label_file_error_names_cause(tmp_path, text, cause):
    (tmp_path / "labelmap.txt").write_text(text)
    with pytest.raises(InputError, match=f"labelmap.txt.*{cause}"):
        read_label_file(tmp_path / "labelmap.txt")
