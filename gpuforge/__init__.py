"""Declared CUDA and ROCm variants in, a tested conda channel out. Programs use `gpuforge.api`."""

import logging

__version__ = "0.3.0"

logging.getLogger(__name__).addHandler(logging.NullHandler())
