"""Figures from DataArrays. matplotlib is imported on use."""
