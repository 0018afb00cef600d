"""Code shared by the tests of several packages, and by scripts/."""
