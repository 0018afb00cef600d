"""One ONNX graph of standard operators."""
