"""Rectangular cuts."""
