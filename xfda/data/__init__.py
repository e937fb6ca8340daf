"""Datasets, tables, CF files and scikit-fda objects into blocks, and back."""
