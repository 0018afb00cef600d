"""The files of an output directory: writing them, and reading them back."""
