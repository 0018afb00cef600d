"""Errors, options, hashing, atomic files and progress, which every other package may import."""
