from setuptools import setup

try:
    import torch

    print("found torch", torch.__version__)
except ImportError:
    print("found no torch")

setup(name="halve", version="2.1", py_modules=["halve"])
