"""Expected significances and limits, from pyhf fits of the templates."""
