"""The order of the steps in each command."""
