"""Diagnostic tests of a training: overtraining, sculpting, label leakage and data/MC agreement."""
