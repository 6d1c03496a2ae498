"""Declared CUDA and ROCm variants in, a tested conda channel out."""
