"""The names that weights are stored under, such as "rpn/conv/kernel".

A name is the path of layer names from a part of the model down to the weight. Layers that only
group others are left out, so that regrouping does not change the stored format.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras

from tfrcnn.utils.private_api import list_own_weights, list_sublayers


def name_weights(parts: list[keras.Layer]) -> dict[str, keras.Variable]:
    """Returns each weight of `parts` once, under its first name."""
    names_by_id: dict[int, tuple[str, keras.Variable]] = {}
    for name, weight in _iterate_scope([], parts):
        names_by_id.setdefault(id(weight), (name, weight))
    return dict(names_by_id.values())


def _iterate_scope(weights: list[Any], layers: list[Any]) -> Iterator[tuple[str, keras.Variable]]:
    members, name_counts = [*weights, *_flatten_groups(layers)], Counter[str]()
    for member in {id(member): member for member in members}.values():
        name = _strip_generated_suffix(member)
        name_counts[name] += 1
        if name_counts[name] > 1:
            name = f"{name}#{name_counts[name]}"
        if isinstance(member, keras.Layer):
            inner = _iterate_scope(list_own_weights(member), list_sublayers(member))
            yield from ((f"{name}/{inner_name}", weight) for inner_name, weight in inner)
        else:
            yield name, member


def _flatten_groups(layers: list[Any]) -> Iterator[Any]:
    for layer in layers:
        if getattr(layer, "is_weight_scope", True):
            yield layer
        else:
            yield from list_own_weights(layer)
            yield from _flatten_groups(list_sublayers(layer))


def _strip_generated_suffix(member: Any) -> str:
    """Keras numbers unnamed objects per process, so "dense_7" may be "dense_2" in the next one."""
    stem = re.sub(r"_\d+$", "", member.name)
    is_generated = stem.replace("_", "") == type(member).__name__.replace("_", "").lower()
    return stem if is_generated else member.name
