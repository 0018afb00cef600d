"""Gradient boosting, one module for each stage."""
