"""From a config to selected events: inputs, selection, blinding, normalisation and splits."""
