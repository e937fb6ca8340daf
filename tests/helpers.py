import numpy as np


def assert_close(actual, desired, tolerance=1e-6):
    """Equal to within a share of the largest value, with NaN in the same places."""
    actual, desired = np.asarray(actual, float), np.asarray(desired, float)
    np.testing.assert_allclose(actual, desired, rtol=0, atol=tolerance * np.nanmax(np.abs(desired)))


def cosine(one, other):
    """Of the angle between two functions on an even grid, whatever their signs."""
    one, other = np.ravel(one), np.ravel(other)
    return abs(one @ other) / np.linalg.norm(one) / np.linalg.norm(other)


def rmse(one, other):
    return float(np.sqrt(np.nanmean((np.asarray(one) - np.asarray(other)) ** 2)))
