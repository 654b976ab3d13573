"""Policies as ONNX graphs.

Each part of a policy is translated by its `kind`, from its stored fields, so that no plugin is
imported here. Rows are float64, and each sum keeps the precision that it has in NumPy.
"""
