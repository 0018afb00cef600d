"""Efficiency that does not depend on a spectator."""
