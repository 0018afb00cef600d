"""Plot functions. Each takes records and returns a `Figure`; call them inside `style.use_style`."""
