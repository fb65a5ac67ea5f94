"""Choosing points that keep given distances."""

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array


def thinned(points: Array, spacings: Array) -> Array:
    """The indices of a subset of points that lie about their `spacings` apart. They are chosen
    greedily, from the smallest spacing up."""
    tree, is_free, kept = KDTree(points), np.ones(len(points), dtype=bool), []
    for index in np.lexsort((points[:, 0], np.round(np.log(spacings)))):
        if is_free[index]:
            kept.append(index)
            is_free[tree.query_ball_point(points[index], 0.9 * spacings[index])] = False
    return np.array(kept, dtype=int)
