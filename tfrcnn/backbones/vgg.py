"""VGG16 (Simonyan and Zisserman, 2014)."""

from collections.abc import Iterator
from itertools import chain

from tfrcnn.backbones.base import MaxPool, Stage, StagedBackbone, StateDictKeys
from tfrcnn.layers.base import FeatureSpec, Layer
from tfrcnn.layers.convolution import Conv

# Filters and convolutions of each stage. The last is pool5 alone, for a pyramid.
STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3), (512, 0))
FC_KEYS = {
    "timm": ("pre_logits.fc1", "pre_logits.fc2"),
    "torchvision": ("classifier.0", "classifier.3"),
}


class VGG16(StagedBackbone):
    def create_stages(self) -> list[Stage]:
        stages = []
        for index, (filters, depth) in enumerate(STAGES):
            layers: list[Layer] = [MaxPool(2, name=f"pool{index}")] if index else []
            for conv_index in range(1, depth + 1):
                layers.append(
                    Conv(filters, 3, activation="relu", name=f"conv{index + 1}_{conv_index}")
                )
            stages.append(Stage(FeatureSpec(filters, 2**index), layers))
        return stages

    def list_state_dict_keys(self, library: str) -> Iterator[StateDictKeys]:
        key_index = 0
        for layer in chain.from_iterable(self.stages):
            if isinstance(layer, Conv):
                yield StateDictKeys(layer, f"features.{key_index}")
                key_index += 1  # PyTorch numbers the ReLU too
            key_index += 1
