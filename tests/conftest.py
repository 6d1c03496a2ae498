import os

# The tests start thousands of Pythons, and each would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
