"""TMVA's booking strings and weight files."""
