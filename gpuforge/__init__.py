"""Turns a GPU project into a tested conda channel and wheel index. Programs use `gpuforge.api`."""

import logging

__version__ = "0.3.0"

logging.getLogger(__name__).addHandler(logging.NullHandler())
