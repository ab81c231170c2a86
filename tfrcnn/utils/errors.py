"""The errors that users can act on."""

import difflib
from collections.abc import Iterable

MAX_LISTED_CHOICES = 25


class InputError(Exception):
    """Bad input. The message names the file or setting, the cause and the remedy."""


class ConfigError(InputError):
    """An invalid config key, value or option."""


class DataError(InputError):
    """An invalid image, annotation, record or file of detections."""


class TrainingError(InputError):
    """A training run that cannot start, resume or continue."""


class ServerError(InputError):
    """A model server that is unreachable or returns an error."""


def format_suggestion(value: object, choices: Iterable[str]) -> str:
    """Returns the choice that is nearest to `value`, and the list of choices if it is short."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(value).casefold(), choices_by_key, n=1, cutoff=0.5)
    sentences = [f"Did you mean {choices_by_key[key]!r}?" for key in nearest]
    if not nearest or len(choices_by_key) <= MAX_LISTED_CHOICES:
        sentences.append(f"Choose from: {', '.join(choices_by_key.values())}.")
    return " ".join(sentences)
