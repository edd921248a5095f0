"""Uploading the stages' journals to MLflow and SwanLab, and the model registry."""
