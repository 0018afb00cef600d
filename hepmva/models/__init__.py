"""Trained models, which combine an input specification with a predictor for each fold, and their files."""
