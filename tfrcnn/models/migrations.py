"""Lets Keras load `.keras` files of format version 1.

Those name a model class for each R-CNN variant, and Keras keyed their weights by Python class and
attribute names that have changed since. Each layer's own name is in the file too, and the path of
those names is the weight's name in `weight_names`.
"""

from collections.abc import Iterator
from typing import Any

import keras

from tfrcnn.models.builder import restore_model
from tfrcnn.models.generalized_rcnn import GeneralizedRCNN
from tfrcnn.utils.private_api import get_weights_file, list_sublayers

VERSION_1_CLASSES = ("FasterRCNN", "FastRCNN", "RCNN")


class Version1Model:
    @staticmethod
    def from_config(config: dict[str, Any]) -> GeneralizedRCNN:
        model = restore_model(config)
        # Keras goes on to call `load_own_variables` on the model, then on each of its layers.
        _override_loading_once(model, lambda store: _load_weights(model, get_weights_file(store)))
        for layer in list_sublayers(model, recursive=True):
            _override_loading_once(layer, lambda store: None)
        return model


def _override_loading_once(layer: keras.Layer, load: Any) -> None:
    def load_own_variables(store: Any) -> None:
        del vars(layer)["load_own_variables"]
        load(store)

    vars(layer)["load_own_variables"] = load_own_variables


def _load_weights(model: GeneralizedRCNN, file: Any) -> None:
    stored_layers = dict(_iterate_layers(file, prefix=""))
    for name, weight in model.named_weights().items():
        layer_name, _, weight_name = name.rpartition("/")
        index = {"kernel": 0, "gamma": 0, "bias": 1, "beta": 1, "scale": 2}[weight_name]
        weight.assign(stored_layers[layer_name][str(index)][()])


def _iterate_layers(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yields the path of layer names and the variables of each layer below an HDF5 group."""
    for key, child in group.items():
        if key == "vars":
            continue
        name = prefix
        if "vars" in child:  # a layer, and not a list of layers
            name = f"{prefix}{child['vars'].attrs['name']}/"
            yield name.removesuffix("/"), child["vars"]
        yield from _iterate_layers(child, name)


keras.saving.get_custom_objects().update(
    (f"tfrcnn>{name}", Version1Model) for name in VERSION_1_CLASSES
)
