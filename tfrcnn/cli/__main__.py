"""The `tfrcnn` command, which hands over to one of the binaries beside it."""

import importlib
import sys
from collections.abc import Sequence

import tfrcnn
from tfrcnn.cli.command import EXIT_SUCCESS, EXIT_USAGE
from tfrcnn.utils.errors import format_suggestion

COMMANDS = {
    "demo": "generate a small data set, then train, evaluate and export on it",
    "prepare": "turn labeled images into TFRecords",
    "propose": "add proposals to records, for R-CNN, SPPnet and Fast R-CNN",
    "train": "train a detector, or resume its training",
    "evaluate": "score a detector, or a file of detections",
    "detect": "detect objects in images and videos",
    "export": "write a SavedModel for TF Serving, or an ONNX or LiteRT file",
    "serve": "serve a model over HTTP, with a page on which to try it",
    "convert": "turn torchvision's weights into a model directory",
}


def format_usage() -> str:
    rows = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    return f"Usage: tfrcnn COMMAND [FLAGS]\n\n{rows}\n\n`tfrcnn COMMAND --help` lists the flags."


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    if name in COMMANDS:
        return importlib.import_module(f"tfrcnn.cli.{name}").main(arguments)
    if name in ("--help", "-h", "--version"):
        print(tfrcnn.__version__ if name == "--version" else format_usage())
        return EXIT_SUCCESS
    error_message = (
        f"error: no command {name!r}. {format_suggestion(name, COMMANDS)}"
        if name
        else format_usage()
    )
    print(error_message, file=sys.stderr)
    return EXIT_USAGE


if __name__ == "__main__":
    sys.exit(main())
