"""Declared CUDA and ROCm variants in, a tested conda channel out. Programs use `gpuforge.api`."""

import logging

__version__ = "0.1.0"

logging.getLogger(__name__).addHandler(logging.NullHandler())
