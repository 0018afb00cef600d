"""The steps of `hepmva apply`."""
