"""Searching a method's options by cross-validation inside its training events."""
