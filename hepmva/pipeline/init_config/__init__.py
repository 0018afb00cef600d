"""The steps of `hepmva init`."""
