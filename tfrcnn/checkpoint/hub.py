"""Locates pretrained weights and their JSON files, on the Hugging Face Hub or on disk."""

import json
import logging
import re
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors

from tfrcnn.utils.errors import ConfigError, DataError, format_suggestion

logger = logging.getLogger(__name__)

WEIGHTS_FILE_NAMES = ("model.safetensors", "pytorch_model.bin")
WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
REPOSITORY_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


def locate_weights(source: str) -> Path:
    """Returns the weights file of `source`: a file, a model's directory or a repository name."""
    for name in WEIGHTS_FILE_NAMES:
        if path := _locate_file(source, name):
            return path
    raise ConfigError(
        f"backbone.weights={source} has no {' or '.join(WEIGHTS_FILE_NAMES)}. "
        "Set it to the weights file itself."
    )


def read_json(source: str, name: str) -> dict[str, Any]:
    """Returns the JSON object in the file `name` beside the weights, or {} if there is none."""
    if not (path := _locate_file(source, name)):
        return {}
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON ({error}). Download it again.") from None
    return content if isinstance(content, dict) else {}


def download_file(repository: str, name: str) -> Path | None:
    """Returns the file from the cache or else from the hub. None if the repository lacks it."""
    if cached := huggingface_hub.try_to_load_from_cache(repository, name):
        return Path(cached) if isinstance(cached, str) else None
    logger.info("Downloading %s of %s from huggingface.co", name, repository)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except hub_errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the hub's client passes on whatever its HTTP library raises
        raise ConfigError(
            f"could not download {name} of {repository} from huggingface.co: "
            f"{_describe_failure(error)}. You can also copy the repository's files to a directory "
            "and set backbone.weights to it, or set backbone.weights=none."
        ) from error


def _locate_file(source: str, name: str) -> Path | None:
    path = Path(source).expanduser()
    if path.is_dir():
        path /= name
    elif path.exists() or path.suffix.casefold() in WEIGHTS_SUFFIXES:
        if name in WEIGHTS_FILE_NAMES:
            return path
        path = path.with_name(name)
    elif REPOSITORY_NAME.fullmatch(source):
        return download_file(source, name)
    else:
        raise ConfigError(
            f"backbone.weights {source!r} is neither a file nor a hub name such as "
            f"timm/resnet50.a1_in1k. {format_suggestion(source, ['imagenet', 'none'])}"
        )
    return path if path.is_file() else None


def _describe_failure(error: BaseException) -> str:
    if isinstance(error, hub_errors.GatedRepoError):
        return "the repository is gated. Accept its terms and set HF_TOKEN"
    if isinstance(error, hub_errors.RepositoryNotFoundError):
        return "there is no such public repository, and no such file here. Check the name"
    if isinstance(error, hub_errors.OfflineModeIsEnabled):
        return "it is not cached, and HF_HUB_OFFLINE is set. Unset that variable"
    if error.__cause__:  # the outer errors only say that the file is not cached
        return _describe_failure(error.__cause__)
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".rstrip(".")
