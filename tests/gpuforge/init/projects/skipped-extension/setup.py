from pathlib import Path

from setuptools import Extension, setup

has_card = Path("/no/such/device").exists()

setup(
    name="halve",
    version="2.1",
    py_modules=["halve"],
    ext_modules=[Extension("_halve", ["halve.cu"])] if has_card else [],
)
