"""Sliced inverse regression on principal component scores."""
