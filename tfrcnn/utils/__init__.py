"""Errors, files, progress bars and text. Nothing here is specific to detection."""
