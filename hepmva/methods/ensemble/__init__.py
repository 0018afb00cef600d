"""Methods that combine other methods."""
