"""Converts labeled images to TFRecords.

Usage: tfrcnn prepare --source DIR --output RECORDS [--report FILE.html]
Reads PASCAL VOC XML, COCO JSON, YOLO text, CSV, LabelMe JSON, CVAT XML and CreateML JSON.
"""

import sys
from collections.abc import Sequence

from absl import flags

import tfrcnn
from tfrcnn.cli.command import Command

COMMAND = Command(__doc__)
FLAGS = COMMAND.flags
flags.DEFINE_string(
    "source",
    None,
    "A directory, a zip archive, an annotation file, or voc2007 or voc2012 to download.",
    flag_values=FLAGS,
    required=True,
)
flags.DEFINE_string("output", None, "Directory for the records.", flag_values=FLAGS, required=True)
flags.DEFINE_string("report", None, "Writes a page of samples and box sizes.", flag_values=FLAGS)
flags.DEFINE_string(
    "labels",
    None,
    "Fixes the classes: a .pbtxt label map, or one name per line.",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "encoding", None, "Of annotations that are not UTF-8, such as gbk.", flag_values=FLAGS
)
flags.DEFINE_enum(
    "exif_boxes",
    None,
    ["stored", "upright"],
    "The pixels that boxes were drawn on, for EXIF-rotated images whose size does not show it.",
    flag_values=FLAGS,
)
flags.DEFINE_bool("skip_bad", False, "Leaves out invalid files and continues.", flag_values=FLAGS)
flags.DEFINE_float(
    "val_share", 0.2, "Fraction of val, if the source has no split.", flag_values=FLAGS
)
flags.DEFINE_integer(
    "seed", 0, "Seeds the draw of val, if the source has no split.", flag_values=FLAGS
)
flags.DEFINE_string(
    "download_dir", None, "Keeps downloads here, not in ~/.cache/tfrcnn.", flag_values=FLAGS
)


def run_prepare() -> None:
    print(tfrcnn.prepare(**FLAGS.flag_values_dict()))


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(run_prepare, argv)


if __name__ == "__main__":
    sys.exit(main())
