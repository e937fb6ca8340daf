"""Functional sliced inverse regression, with a categorical predictor."""
