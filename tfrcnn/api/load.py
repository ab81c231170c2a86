"""Loads a detector."""

from tfrcnn.inference.loading import load

__all__ = ["load"]
