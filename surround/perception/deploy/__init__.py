"""A model as an ONNX file, and a predictor that runs one."""
