"""The ONNX form of each tensor op, one module for each family."""
