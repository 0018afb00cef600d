"""Decision trees grown on histograms, with one module for each stage."""
