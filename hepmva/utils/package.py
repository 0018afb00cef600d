"""The version and location of this installation."""

from pathlib import Path

__version__ = "0.3.0"
PACKAGE_DIRECTORY = Path(__file__).parents[1]
