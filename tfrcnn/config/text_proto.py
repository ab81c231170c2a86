"""Reads protobuf's text format without a schema, and tracks which fields were used."""

from collections.abc import Callable, Iterator

from google.protobuf import text_format

from tfrcnn.utils.errors import ConfigError

MAX_NESTING_DEPTH = 32

_CLOSING_BRACKETS = {"{": "}", "<": ">"}
_QUOTES = ("'", '"')


class TextProto:
    """The fields of a message by their dotted paths. Repeated messages are merged."""

    def __init__(self, text: str) -> None:
        self._values: dict[str, list[str]] = {}  # a message has no values
        self._used_paths: set[str] = set()
        try:
            self._parse_fields(text_format.Tokenizer(text.splitlines()), prefix="", end="")
        except text_format.ParseError as error:
            raise ConfigError(f"not valid protobuf text format, at line {error}") from None

    def has_field(self, path: str) -> bool:
        """Whether the field is present. This and the `get_` methods mark it as used."""
        self._used_paths.add(path)
        return path in self._values

    def get_strings(self, path: str) -> list[str]:
        return self._values[path] if self.has_field(path) else []

    def get_numbers(self, path: str) -> list[float]:
        return self._convert_values(path, _parse_number, "a number from 0 to 1e9")

    def get_number(self, path: str, default: float) -> float:
        """Returns the field's last value, as protobuf's `Merge` does."""
        return [default, *self.get_numbers(path)][-1]

    def get_bool(self, path: str) -> bool:
        return [False, *self._convert_values(path, text_format.ParseBool, "true or false")][-1]

    def get_field_names(self, path: str) -> list[str]:
        """Returns the names of a message's fields, without marking them as used."""
        splits = (field.rpartition(".") for field in self._values)
        return [name for parent, _, name in splits if parent == path]

    def find_unused_fields(self, path: str = "") -> Iterator[str]:
        """Yields the paths of the outermost fields of which nothing was used."""
        for name in self.get_field_names(path):
            field = f"{path}.{name}".removeprefix(".")
            if any(f"{used}.".startswith(f"{field}.") for used in self._used_paths):
                yield from self.find_unused_fields(field)
            else:
                yield field

    def _convert_values[T](self, path: str, parse: Callable[[str], T], expected: str) -> list[T]:
        values = self.get_strings(path)
        try:
            return [parse(value) for value in values]
        except ValueError:
            raise ConfigError(f"{path} takes {expected}. Received: {', '.join(values)}") from None

    def _parse_fields(self, tokens: text_format.Tokenizer, prefix: str, end: str) -> None:
        if prefix.count(".") > MAX_NESTING_DEPTH:
            raise tokens.ParseError(f"Messages are nested over {MAX_NESTING_DEPTH} deep.")
        while not tokens.TryConsume(end):
            if tokens.AtEnd():
                raise tokens.ParseError(f'Expected "{end}" to close {prefix.rstrip(".")}.')
            path = prefix + tokens.ConsumeIdentifier()
            self._values.setdefault(path, [])
            if tokens.token not in (*_CLOSING_BRACKETS, "["):
                tokens.Consume(":")
            if tokens.TryConsume("["):
                while not tokens.TryConsume("]"):
                    self._parse_value(tokens, path)
                    tokens.TryConsume(",")
            else:
                self._parse_value(tokens, path)
            if not tokens.TryConsume(","):
                tokens.TryConsume(";")

    def _parse_value(self, tokens: text_format.Tokenizer, path: str) -> None:
        token = tokens.token
        if token in _CLOSING_BRACKETS:
            tokens.NextToken()
            self._parse_fields(tokens, f"{path}.", end=_CLOSING_BRACKETS[token])
        elif token.startswith(_QUOTES):
            # Escapes are left as they are, so that a Windows path is not an error.
            while tokens.token.startswith(_QUOTES):
                tokens.NextToken()
            self._values[path].append(token.strip("".join(_QUOTES)))
        elif any(map(str.isalnum, token)):
            tokens.NextToken()
            self._values[path].append(token)
        else:
            raise tokens.ParseError("Expected a value.")


def _parse_number(text: str) -> float:
    number = text_format.ParseFloat(text)
    if not 0 <= number <= 1e9:
        raise ValueError(text)
    return int(number) if number.is_integer() else number
