"""The runtime that a graph is being traced for, so that an operation can choose its kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import tensorflow as tf

from tfrcnn.utils.private_api import is_tracing_for_xla

Target = Literal["cpu", "gpu", "xla", "litert"]
_kernel_target: ContextVar[Target | None] = ContextVar("target", default=None)
_needs_gradients = ContextVar("needs_gradients", default=True)


def get_kernel_target() -> Target:
    if is_tracing_for_xla():
        return "xla"
    return _kernel_target.get() or ("gpu" if tf.config.get_visible_devices("GPU") else "cpu")


def is_compiled() -> bool:
    """Whether only operations that both XLA and LiteRT support may be used."""
    return get_kernel_target() in ("xla", "litert")


def custom_gradient(function: Callable) -> Callable:
    """`tf.custom_gradient`, except in an export, where it would cause a warning on each load."""
    with_gradient = tf.custom_gradient(function)
    return lambda *x: with_gradient(*x) if _needs_gradients.get() else function(*x)[0]


@contextmanager
def use_kernel_target(target: Target, gradients: bool = True) -> Iterator[None]:
    """Traces for `target`, not this host's device. Without `gradients`, for inference only."""
    tokens = _kernel_target.set(target), _needs_gradients.set(gradients)
    try:
        yield
    finally:
        _kernel_target.reset(tokens[0])
        _needs_gradients.reset(tokens[1])
