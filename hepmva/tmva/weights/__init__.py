"""TMVA's XML weight files, read into models that give the response of TMVA::Reader."""

from hepmva.tmva.weights.reading import read_weight_file

__all__ = ["read_weight_file"]
