import re

import numpy as np
import pytest

from tests.data_prep.sources import (
    DOG,
    DOG_BOX,
    add_sample,
    format_voc_object,
    format_voc_xml,
    get_prepare_error,
    prepare_and_read,
    write_file,
)
from tfrcnn.utils.storage import MAX_TEXT_BYTES

CLEAN = format_voc_xml([("狗 dog", *DOG[1:], "<difficult>1</difficult>")])
DECLARATION = '<?xml version="1.0" encoding="{}"?>\n'
VARIANTS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": (DECLARATION.format("UTF-16") + CLEAN).encode("utf-16"),
    "declared gbk": (DECLARATION.format("GBK") + CLEAN).encode("gbk"),
    "blank first line": "\n  " + DECLARATION.format("utf-8") + CLEAN,
    "upper-case tags": re.sub("<.*?>", lambda tag: tag[0].upper(), CLEAN),
    "spaces": CLEAN.replace(">", ">\n\t ").replace("狗 ", "狗\u00a0 "),
    "namespace": CLEAN.replace("<annotation>", '<annotation xmlns="urn:voc">'),
    "true": CLEAN.replace("<difficult>1", "<difficult>True"),
    "float size": CLEAN.replace("60", "60.0"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_variants_give_same_result(source, variant):
    add_sample(source, "a", VARIANTS[variant])
    _, records = prepare_and_read(source)
    assert records.class_names == ("狗 dog",)
    assert records.annotations[0].boxes.tolist() == [DOG_BOX]
    assert records.annotations[0].difficult.tolist() == [True]


def test_encoding_flag_applies_only_to_non_utf8_files(source):
    add_sample(source, "a", CLEAN.encode("gbk"))
    add_sample(source, "b", CLEAN)
    assert re.search(r"a\.xml.*--encoding", get_prepare_error(source))
    assert "unknown" in get_prepare_error(source, encoding="gkb")
    assert prepare_and_read(source, encoding="gbk")[1].class_names == ("狗 dog",)


PART = format_voc_object("head", 1, 1, 5, 5).replace("object>", "part>")
SECOND_BOX = "<bndbox><ymax>9</ymax><xmax>8</xmax><ymin>3</ymin><xmin>2</xmin></bndbox>"
ROTATION = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
POINTS = "<pt><x>11</x><y>20</y></pt><pt><x>30</x><y>6</y></pt><pt><x>15</x><y>9</y></pt>"
NUMBERED_POINTS = "<x1>11</x1><y1>20</y1><x2>30</x2><y2>6</y2>"


@pytest.mark.parametrize(
    ("xml_object", "boxes", "note"),
    [
        (("dog", 11.5, 6.25, 30.7, 20), [[5.25, 10.5, 20, 30.7]], ""),
        (("dog", 0, 0, 60, 40), [[0, 0, 40, 60]], ""),
        (("dog", -2, 1, 63, 40), [[0, 0, 40, 60]], "clipped"),
        (("dog", 7, 7, 7, 7), [[6, 6, 7, 7]], "accidental clicks"),
        (("dog", 62, 7, 63, 9), [], "no area"),
        (("dog", "11,5", 6, 30, 20), [[5, 10.5, 20, 30]], ""),
        (("cat", *DOG[1:], "<deleted>1</deleted>"), [], "<deleted>"),
        ((*DOG, "<deleted>0</deleted><name>dog</name>"), [DOG_BOX], ""),
        (f"<shapes><group>{format_voc_object(*DOG)}</group></shapes>", [DOG_BOX], ""),
        ((*DOG, PART), [DOG_BOX], ""),
        ((*DOG, SECOND_BOX), [[2, 1, 9, 8], DOG_BOX], "each <bndbox>"),
        (("dog", 11, 16, 31, 26, ROTATION), [[10, 15, 31, 26]], "rotated"),
        (f"<object><name>dog</name><polygon>{POINTS}</polygon></object>", [DOG_BOX], "polygon"),
        (f"<object><name>dog</name><polygon>{NUMBERED_POINTS}</polygon></object>", [DOG_BOX], ""),
    ],
)
def test_boxes_of_each_dialect(source, xml_object, boxes, note):
    add_sample(source, "a", format_voc_xml([xml_object, DOG]))
    summary, records = prepare_and_read(source)
    np.testing.assert_allclose(records.annotations[0].boxes, [*boxes, DOG_BOX])
    assert note in summary
    assert records.class_names == ("dog",)


@pytest.mark.parametrize("size", [None, (0, 0), ("", "")])
def test_missing_size_comes_from_image(source, size):
    add_sample(source, "a", format_voc_xml(size=size))
    summary, records = prepare_and_read(source)
    assert (records.annotations[0].height, records.annotations[0].width) == (40, 60)
    assert "size from the image" in summary


def test_empty_and_crowded_images_keep_all_objects(source):
    add_sample(source, "a", format_voc_xml([]))
    add_sample(source, "b", format_voc_xml([DOG] * 500))
    shapes = {
        annotation.image_id: annotation.boxes.shape
        for annotation in prepare_and_read(source)[1].annotations
    }
    assert shapes == {"a": (0, 4), "b": (500, 4)}


INVALID_INPUTS = {
    "inverted": format_voc_xml([("dog", 30, 6, 11, 20)]),
    "far outside": format_voc_xml([("dog", 11, 6, 90, 20)]),
    "fractions of the image": format_voc_xml([("dog", 0.1, 0.1, 0.5, 0.5)]),
    "'1,250', which is ambiguous": format_voc_xml([("dog", "1,250", 6, 30, 20)]),
    "'nan', not a number": format_voc_xml([("dog", "nan", 6, 30, 20)]),
    "<ymax> is missing": format_voc_xml([("dog", 11, 6, 30, "")]),
    "several <name>: 'cat', 'dog'": format_voc_xml([(*DOG, "<name>cat</name>")]),
    "an <object> contains another": format_voc_xml([(*DOG, format_voc_object(*DOG))]),
    "<xml_object> has a <bndbox>": format_voc_xml().replace("object>", "xml_object>"),
    "no <name>": format_voc_xml([(" ", 11, 6, 30, 20)]),
    "not 0 or 1": format_voc_xml([(*DOG, "<difficult>maybe</difficult>")]),
    "<robndbox>": format_voc_xml(["<object><name>dog</name><robndbox/></object>"]),
    "declares 120x80": format_voc_xml(size=(120, 80)),
    "declares 40x60": format_voc_xml(size=(40, 60)),
    "invalid XML": format_voc_xml()[:-9],
    "entities": '<!DOCTYPE a [<!ENTITY e "dog">]>' + format_voc_xml([("&e;", *DOG[1:])]),
    "over the limit": format_voc_xml() + " " * MAX_TEXT_BYTES,
}


def test_all_errors_are_listed_and_can_be_skipped(source):
    add_sample(source, "good")
    for index, xml in enumerate(INVALID_INPUTS.values()):
        add_sample(source, f"bad{index}", xml)
    message = get_prepare_error(source)
    summary, records = prepare_and_read(source, skip_bad=True)
    for index, cause in enumerate(INVALID_INPUTS):
        line = rf"bad{index}\.xml.*{re.escape(cause)}"
        assert re.search(line, message) and re.search(line, summary)
    assert "--skip_bad" in message
    assert [annotation.image_id for annotation in records.annotations] == ["good"]


def test_skip_bad_raises_if_no_sample_is_valid(source):
    add_sample(source, "a", INVALID_INPUTS["inverted"])
    assert "inverted" in get_prepare_error(source, skip_bad=True)


def test_source_without_annotations_or_objects_is_refused(source):
    write_file(source / "project.xml", "<project/>")
    assert "found no annotations" in get_prepare_error(source)
    add_sample(source, "a", format_voc_xml([]))
    assert "no annotation has an object" in get_prepare_error(source)
    assert "no such directory" in get_prepare_error(source.parent / "absent")
