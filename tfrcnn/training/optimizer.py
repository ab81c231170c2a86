"""Applies gradients that are already summed over the replicas.

Keras's `apply` would sum them again, and would clip and test each replica's part on its own, so
only its optimizers' `update_step` is used.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras
import tensorflow as tf

from tfrcnn.config import OptimizerConfig
from tfrcnn.models import GeneralizedRCNN

INITIAL_LOSS_SCALE, MAX_LOSS_SCALE = 2.0**15, 2.0**24
LOSS_SCALE_GROWTH = 2 ** (1 / 2000)  # doubles over 2,000 steps without an overflow


class OptimizerWrapper:
    """The optimizer, the EMA of the weights and the loss scale. Create it in the strategy's scope.

    Args:
        model: the model whose trainable weights are updated.
        config: the optimizer's hyperparameters.
        scales_loss: whether to use dynamic loss scaling, which float16 needs.
    """

    def __init__(self, model: GeneralizedRCNN, config: OptimizerConfig, scales_loss: bool) -> None:
        self.config, self.scales_loss = config, scales_loss
        self.strategy = tf.distribute.get_strategy()
        self.weights = {
            name: weight for name, weight in model.named_weights().items() if weight.trainable
        }
        self.loss_scale = tf.Variable(INITIAL_LOSS_SCALE if scales_loss else 1.0, trainable=False)
        self._backbone_factors = {
            name: _compute_backbone_factor(model, name, config)
            for name in self.weights
            if name.startswith("backbone/")
        }
        self._ema_weights = {
            name: tf.Variable(weight.value, trainable=False)
            for name, weight in self.weights.items()
            if config.average_decay
        }
        if config.name == "adamw":
            self._optimizer = keras.optimizers.Adam(beta_1=config.momentum, epsilon=1e-8)
            self._slot_names = ["momentum", "velocity"]
        else:
            self._optimizer = keras.optimizers.SGD(momentum=config.momentum)
            self._slot_names = ["momentum"] if config.momentum else []
        self._optimizer.build(list(self.weights.values()))

    def named_variables(self) -> dict[str, tf.Variable]:
        """Returns the state by its keys in a checkpoint, which do not depend on Keras's names."""
        iterations, _learning_rate, *slots = self._optimizer.variables
        slot_keys = [
            f"optimizer/detector_{weight_name.replace('/', '_')}_{slot_name}"
            for weight_name, slot_name in itertools.product(self.weights, self._slot_names)
        ]
        return (
            {"optimizer/iteration": iterations.value, "loss_scale": self.loss_scale}
            | {key: slot.value for key, slot in zip(slot_keys, slots, strict=True)}
            | {f"average/{name}": ema_weight for name, ema_weight in self._ema_weights.items()}
        )

    def apply_gradients(
        self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor
    ) -> tf.Tensor:
        """Updates the weights, in cross-replica context. Returns the norm before clipping."""
        local_gradients = [
            self.strategy.experimental_local_results(gradient)[0] for gradient in gradients
        ]
        norm = tf.linalg.global_norm(local_gradients) / self.loss_scale
        clip_norm = self.config.clip_norm
        clip_factor = clip_norm / tf.maximum(norm, clip_norm) if clip_norm else 1.0
        gradient_scale = clip_factor / self.loss_scale

        def update_weights() -> None:
            for (name, weight), gradient in zip(self.weights.items(), gradients, strict=True):
                arguments = (name, gradient, gradient_scale, learning_rate)
                self.strategy.extended.update(
                    weight.value, self._update_weight, arguments, group=False
                )
            self._optimizer.iterations.value.assign_add(1)

        if not self.scales_loss:
            update_weights()
            return norm
        has_overflow = ~tf.math.is_finite(norm)
        tf.cond(has_overflow, lambda: None, update_weights)
        next_scale = self.loss_scale * tf.where(has_overflow, 0.5, LOSS_SCALE_GROWTH)
        self.loss_scale.assign(tf.clip_by_value(next_scale, 1, MAX_LOSS_SCALE))
        return norm

    @contextmanager
    def use_ema_weights(self) -> Iterator[None]:
        """Within this block the model has the EMA weights, if there are any."""
        self._swap_ema_weights()
        try:
            yield
        finally:
            self._swap_ema_weights()

    def _update_weight(
        self,
        weight: tf.Variable,
        name: str,
        gradient: tf.Tensor,
        gradient_scale: tf.Tensor,
        learning_rate: tf.Tensor,
    ) -> None:
        config = self.config
        gradient *= gradient_scale
        learning_rate *= self._backbone_factors.get(name, 1.0)
        if weight.shape.rank == 1:  # biases and normalization layers have no weight decay
            learning_rate *= config.bias_rate_factor
        elif config.name == "sgd":
            gradient += config.weight_decay * weight
        else:
            weight.assign_sub(learning_rate * config.weight_decay * weight)
        self._optimizer.update_step(gradient, weight, learning_rate)
        if self._ema_weights:
            # The decay warms up, so that the initial weights soon leave the average.
            step = tf.cast(self._optimizer.iterations, tf.float32)
            decay = tf.minimum(config.average_decay, (1 + step) / (10 + step))
            ema_weight = self._ema_weights[name]
            ema_weight.assign_add((1 - decay) * (weight - ema_weight))

    def _swap_ema_weights(self) -> None:
        for name, ema_weight in self._ema_weights.items():
            value = self.weights[name].numpy()
            self.weights[name].assign(ema_weight.numpy())
            ema_weight.assign(value)


def _compute_backbone_factor(
    model: GeneralizedRCNN, weight_name: str, config: OptimizerConfig
) -> float:
    """Returns the factor on a backbone weight's learning rate, with layer-wise decay."""
    if config.layer_decay == 1:
        return config.backbone_rate_factor
    layers_above = model.backbone.depth_count - 1 - model.backbone.get_layer_depth(weight_name)
    return config.backbone_rate_factor * config.layer_decay**layers_above
