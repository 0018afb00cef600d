"""Definitions of variables, object lists and images, and the containers of their values."""
