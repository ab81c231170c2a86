"""Detectors that run a model directory, an export or a server."""
