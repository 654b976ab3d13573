"""Export to ONNX and as an MLflow model. From Python: `zoo_deploy.exporting.export`."""
