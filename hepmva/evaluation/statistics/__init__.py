"""Estimators and their uncertainties for samples with signed weights."""
