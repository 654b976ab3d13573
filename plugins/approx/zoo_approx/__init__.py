"""Features and regressors."""
