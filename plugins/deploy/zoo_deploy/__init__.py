"""Export to ONNX and as an MLflow model."""
