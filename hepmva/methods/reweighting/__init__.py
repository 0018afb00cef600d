"""Density ratios, and the weights that match one sample to another."""
