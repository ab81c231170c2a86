"""The hooks of the trainer, and the callbacks that every run uses."""

from tfrcnn.training.callbacks.base import Callback, Logs

__all__ = ["Callback", "Logs"]
