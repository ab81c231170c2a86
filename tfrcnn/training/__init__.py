"""The trainer, its callbacks, and the recipes that run it once or in several stages."""
