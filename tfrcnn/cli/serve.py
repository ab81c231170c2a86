"""Serves a model through TF Serving's REST API, with a page on which to try it.

Usage: tfrcnn serve --model MODEL [--port 8501] [--host 127.0.0.1]

Ctrl-C or SIGTERM stops the server after the requests in progress.
"""

import contextlib
import signal
import sys
from collections.abc import Sequence

from absl import flags

import tfrcnn
from tfrcnn.cli.command import Command
from tfrcnn.cli.shared_flags import define_overrides, parse_overrides

COMMAND = Command(__doc__)
FLAGS = COMMAND.flags
flags.DEFINE_string(
    "model",
    None,
    "A training directory, a .keras file, `voc`, or an export. An export's base directory is "
    "polled for new versions.",
    flag_values=FLAGS,
    required=True,
)
flags.DEFINE_integer("port", 8501, "The TCP port, or 0 for a free one.", flag_values=FLAGS)
flags.DEFINE_string(
    "host", "127.0.0.1", "The address to listen on. There is no authentication.", flag_values=FLAGS
)
flags.DEFINE_string("model_name", "detector", "NAME in /v1/models/NAME.", flag_values=FLAGS)
flags.DEFINE_string(
    "labels", None, "The label map of an Object Detection API SavedModel.", flag_values=FLAGS
)
flags.DEFINE_integer(
    "max_body_bytes", 32 * 2**20, "A larger request gets status 413.", flag_values=FLAGS
)
flags.DEFINE_integer(
    "max_queue_length",
    32,
    "With this many requests in progress, another gets status 503.",
    flag_values=FLAGS,
)
define_overrides(FLAGS)


def run_server() -> None:
    server = tfrcnn.serve(
        FLAGS.model,
        port=FLAGS.port,
        host=FLAGS.host,
        model_name=FLAGS.model_name,
        overrides=parse_overrides(FLAGS.set),
        labels=FLAGS.labels,
        max_body_bytes=FLAGS.max_body_bytes,
        max_queue_length=FLAGS.max_queue_length,
    )
    with server, contextlib.suppress(KeyboardInterrupt):
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.default_int_handler)
        print(f"Serving {server.url}\nTry it at {server.page_url}", flush=True)
        server.wait()


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(run_server, argv)


if __name__ == "__main__":
    sys.exit(main())
