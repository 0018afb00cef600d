"""Exports of models to the formats that experiments deploy. A format has one writer per supported form."""
