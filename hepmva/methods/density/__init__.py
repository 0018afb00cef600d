"""Methods that estimate the density of each class."""
