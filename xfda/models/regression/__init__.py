"""Functional linear models: one formula for any mix of curves, scalars and factors."""
