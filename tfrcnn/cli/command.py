"""What all commands share: flag parsing, help and exit status."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from absl import flags

from tfrcnn.cli.startup import silence_tensorflow_import
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.text import escape_text

EXIT_SUCCESS, EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED = 0, 1, 2, 130


class UsageError(Exception):
    """The command line itself is wrong."""


class Command:
    """An absl-flag binary with flags of its own, so that its help shows no others."""

    def __init__(self, description: str | None, takes_arguments: bool = False) -> None:
        self.description = description or ""
        self.takes_arguments = takes_arguments
        self.flags = flags.FlagValues()

    def run(self, action: Callable[..., None], argv: Sequence[str] | None = None) -> int:
        """Parses `argv`, calls `action` with the positional arguments and returns the status."""
        tokens = list(sys.argv[1:] if argv is None else argv)
        if isinstance(sys.stdout, io.TextIOWrapper):  # an unencodable name must not fail the run
            sys.stdout.reconfigure(errors="backslashreplace")
        _log_to_stderr()
        silence_tensorflow_import()
        # The image readers have a pixel limit of their own, above the one of this warning.
        warnings.filterwarnings("ignore", message="Image size .* exceeds limit")
        try:
            if {"--help", "-h"} & set(tokens):
                print(self._format_help(), flush=True)
            else:
                action(*self._parse_flags(tokens))
        except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return EXIT_FAILURE
        except (flags.Error, UsageError) as error:
            _print_to_stderr(f"error: {error}\nSee --help for the flags.")
            return EXIT_USAGE
        except (InputError, OSError) as error:
            _print_to_stderr(f"error: {error}")
            return EXIT_FAILURE
        except KeyboardInterrupt:
            return EXIT_INTERRUPTED
        return EXIT_SUCCESS

    def _parse_flags(self, tokens: list[str]) -> list[str]:
        self.flags.unparse_flags()
        arguments = self.flags(["tfrcnn", *tokens])[1:]
        if arguments and not self.takes_arguments:
            raise UsageError(f"unexpected argument {arguments[0]!r}")
        return arguments

    def _format_help(self) -> str:
        lines = [self.description.strip(), "", "Flags:"]
        for name in self.flags:
            flag = self.flags[name]
            default = f" (default: {flag.default})" if flag.default else ""
            text = flags.text_wrap(f"{flag.help}{default}", length=100, indent=" " * 6)
            lines += [f"  --{name}", text]
        return "\n".join(lines)


class _StderrHandler(logging.Handler):
    """Looks up stderr for each line, because a live progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _print_to_stderr(prefix + record.getMessage())


def _print_to_stderr(message: str) -> None:
    print(escape_text(message, keep="\n"), file=sys.stderr, flush=True)


def _log_to_stderr() -> None:
    for package in ("tfrcnn", "data_prep"):
        logger = logging.getLogger(package)
        logger.handlers = [_StderrHandler()]
        logger.setLevel(logging.INFO)
        logger.propagate = False
