"""Readers of the models of other libraries: XGBoost, LightGBM and ONNX."""
