"""The trained detector that ships in the package. README.md beside this file is its card."""

import os

NAME = "voc"
DIRECTORY = os.path.dirname(__file__)
