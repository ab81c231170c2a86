"""Makes a `Config` from a preset or a YAML file, and overrides on top."""

import os
import re
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from tfrcnn.config.migrations import VERSION_1_VALUES
from tfrcnn.config.schema import DURATION_KEYS, Config, ConfigSection
from tfrcnn.utils.errors import ConfigError, format_suggestion

DEFAULT_PRESET = "faster_rcnn_small"
FORMAT_VERSION = 2
MAX_FILE_BYTES = 2**16
PRESETS = {
    path.stem: path for path in sorted((Path(__file__).parents[1] / "configs").glob("*.yaml"))
}

_KEYS = Config().to_flat_dict().keys()
_SECTIONS = {key.partition(".")[0] for key in _KEYS if "." in key}
_NULL_WORDS = ("", "~", "null", "none")
_CHOICE_ALIASES = {"bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


def load_config(
    source: str | os.PathLike[str] = DEFAULT_PRESET, overrides: Mapping[str, Any] | None = None
) -> Config:
    """The preset or YAML file `source`, changed by overrides such as `{"train.epochs": 3}`."""
    name = os.fspath(source)
    path = PRESETS.get(name.casefold(), Path(name))
    if not path.is_file():
        raise ConfigError(
            f"{name} is neither a preset nor a file. {format_suggestion(name, PRESETS)}"
        )
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"a config has at most {MAX_FILE_BYTES} bytes. Is it the right file?")
        config = parse_config(path.read_bytes())
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None
    is_preset = name.casefold() in PRESETS
    return override(config.with_explicit_keys(frozenset()) if is_preset else config, overrides)


def adapt(config: Config, values: Mapping[str, Any]) -> Config:
    """Returns `config` with those of the dotted keys changed that the user did not set."""
    changes = {key: value for key, value in values.items() if key not in config.explicit_keys}
    return override(config, changes).with_explicit_keys(config.explicit_keys)


def override(config: Config, overrides: Mapping[str, Any] | None) -> Config:
    """Returns `config` with dotted keys set explicitly. Values may be text, as in `--set`."""
    changes = {_normalize(key): value for key, value in (overrides or {}).items()}
    if _normalize(changes.get("anchors")) == "auto":
        del changes["anchors"]
        changes = {"anchors.sizes": "auto", "anchors.ratios": "auto"} | changes
    durations = dict.fromkeys(f"train.{name}" for name in DURATION_KEYS)
    if durations.keys() & changes.keys():
        changes = durations | changes

    tree = config.model_dump()
    for key, value in changes.items():
        if key not in _KEYS:
            raise ConfigError(f"there is no setting {key!r}. {format_suggestion(key, _KEYS)}")
        section, _, name = key.rpartition(".")
        (tree[section] if section else tree)[name] = _parse_value(key, value, config)
    try:
        return Config.model_validate(tree).with_explicit_keys(config.explicit_keys.union(changes))
    except ValidationError as error:
        raise ConfigError(_format_error(error)) from None


def compare_configs(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """Returns the old and the new value of each dotted key that differs."""
    new_values = new.to_flat_dict()
    pairs = {key: (value, new_values[key]) for key, value in old.to_flat_dict().items()}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def format_config(config: Config) -> str:
    """YAML that `load_config` reads back, whatever the presets hold by then."""
    tree = {"format_version": FORMAT_VERSION, "preset": None, **config.model_dump(mode="json")}
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def parse_config(content: bytes) -> Config:
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"not valid YAML in UTF-8, indented with spaces: {error}") from None
    values: dict[str, Any] = {}
    for key, node in _iterate_entries(root) if root else ():
        if key in values:
            raise ConfigError(f"line {node.start_mark.line + 1} sets {key} again. Keep one.")
        values[key] = _get_text(key, node)

    version = values.pop("format_version", str(FORMAT_VERSION))
    if version == "1":
        values = VERSION_1_VALUES | values
    elif version != str(FORMAT_VERSION):
        raise ConfigError("its format_version is from a newer tfrcnn. Upgrade to read it.")
    preset = _normalize(values.pop("preset", DEFAULT_PRESET))
    if preset not in (*_NULL_WORDS, *PRESETS):
        raise ConfigError(f"there is no preset {preset!r}. {format_suggestion(preset, PRESETS)}")
    return override(load_config(preset) if preset in PRESETS else Config(), values)


def _iterate_entries(node: yaml.Node, section: str = "") -> Iterator[tuple[str, yaml.Node]]:
    """Nodes by dotted key. Values stay text, since YAML would read 1e-3 as a word, 010 as 8."""
    if not isinstance(node, yaml.MappingNode):
        raise ConfigError("expected lines such as `train.epochs: 3`, with a space after the colon.")
    for key_node, value in node.value:
        key = section + _normalize(_get_text("a key", key_node))
        if isinstance(value, yaml.MappingNode) and not section:
            yield from _iterate_entries(value, f"{key}.")
        elif value.value or key not in _SECTIONS:
            yield key, value


def _get_text(key: str, node: yaml.Node) -> str | list[str]:
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [item.value for item in node.value]
    raise ConfigError(f"line {node.start_mark.line + 1}: {key} takes a value or a list of them.")


def _parse_value(key: str, value: Any, config: Config) -> Any:
    """Reads words and lists in text. Numbers and booleans are left to pydantic."""
    section, _, name = key.rpartition(".")
    owner: ConfigSection = getattr(config, section) if section else config
    annotation = type(owner).model_fields[name].annotation
    if annotation is str:
        return _normalize(value) if _normalize(value) in ("imagenet", "none") else str(value)
    if not isinstance(value, str):
        return value
    word = _normalize(value)
    if typing.get_origin(annotation) is typing.Literal:
        word = re.sub(r"[ -]+", "_", _CHOICE_ALIASES.get(word, word))
        if word not in (choices := typing.get_args(annotation)):
            raise ConfigError(f"{key} cannot be {value!r}. {format_suggestion(word, choices)}")
    elif word in _NULL_WORDS and type(None) in typing.get_args(annotation):
        return None
    elif "tuple" in str(annotation) and word != "auto":
        items = re.findall(r"[^\s,\[\]()]+", word)
        if items and items[0].isalpha() and "auto" in str(annotation):
            raise ConfigError(
                f"{key} takes numbers, not {value!r}. {format_suggestion(word, ['auto'])}"
            )
        return [] if word in _NULL_WORDS else items
    return word


def _normalize(text: object) -> str:
    return str(text).strip().casefold()


def _format_error(error: ValidationError) -> str:
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"][:2]))
    if first["type"] == "value_error":
        return f"{key}: {first['ctx']['error']}.".removeprefix(": ")
    return f"{key} cannot be {first['input']!r}. {first['msg'].replace('Input', 'It')}."
