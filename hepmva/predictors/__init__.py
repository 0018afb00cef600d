"""The fitted forms that all methods produce, and their scoring kernels."""
