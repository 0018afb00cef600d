"""The steps of `hepmva train`."""
