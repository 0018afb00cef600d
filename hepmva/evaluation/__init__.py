"""The evaluation of a run, as pure functions from scores and weights to immutable records."""
