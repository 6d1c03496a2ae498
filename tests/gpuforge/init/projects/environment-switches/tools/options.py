import os


def flag(name, default="OFF"):
    return os.environ.get(name, default).upper() in ("1", "ON")
