"""Transforms of the input variables, and the weighted statistics that fit them."""
