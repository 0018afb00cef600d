"""Linear models and Gaussian discriminants."""
