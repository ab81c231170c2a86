"""Checks of images, boxes and class names, with the repairs that are unambiguous."""
