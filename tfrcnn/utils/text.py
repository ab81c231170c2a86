"""Users' names and paths, in comparisons and in messages."""

import re
import unicodedata
from collections.abc import Sequence

# C0 and C1 control characters, bidirectional overrides, and the surrogates of undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_text(text: object, keep: str = "") -> str:
    """Returns `text` with backslash escapes for what a terminal would interpret, except `keep`."""
    return _UNPRINTABLE.sub(
        lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], str(text)
    )


def get_match_key(class_name: str) -> str:
    """Returns a key that ignores letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", class_name).casefold()).rstrip(".")


def format_names(names: Sequence[str], max_count: int = 8) -> str:
    """Returns the first `max_count` names, quoted, and the number of the others."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + remainder
