"""Angles, distances and invariant masses."""

import numpy as np

from hepmva.expressions import lists, operators
from hepmva.expressions.values import ABSENT, Values, get_deepest_nesting, make_flags, merge_flags
from hepmva.utils.arrays import Array


def wrap_angle(angle: Array) -> Array:
    """Return `angle` wrapped into [-pi, pi]."""
    return np.asarray(angle - 2 * np.pi * np.rint(angle / (2 * np.pi)))


def compute_delta_r(eta1: Array, phi1: Array, eta2: Array, phi2: Array) -> Array:
    """Return the distance between (`eta1`, `phi1`) and (`eta2`, `phi2`)."""
    return np.asarray(np.sqrt((eta1 - eta2) ** 2 + wrap_angle(phi1 - phi2) ** 2))


def compute_mass_of_sum(*coordinates: Array) -> Array:
    """Return the mass of the sum of four-vectors, whose `coordinates` are pt, eta, phi, m, pt, eta..."""
    coordinates = np.broadcast_arrays(*coordinates)
    vectors = [_to_cartesian(*coordinates[first : first + 4]) for first in range(0, len(coordinates), 4)]
    return _compute_mass(*(np.sum(component, axis=0) for component in zip(*vectors, strict=True)))


def compute_invariant_mass(*coordinates: Values) -> Values:
    """Return the mass of explicit four-vectors, or with four `coordinates` that of each event's list."""
    if len(coordinates) > 4:
        return lists.apply_elementwise(operators.make_float_kernel(compute_mass_of_sum), *coordinates)
    shape = get_deepest_nesting(coordinates)
    broadcast = [lists.broadcast_to_lists(values, shape) for values in coordinates]
    # Unlike a sum, a mass cannot skip an absent object, so the ABSENT flag propagates too.
    missing_flags = lists.reduce_flags(
        Values(broadcast[0].data, merge_flags(*(values.missing_flags for values in broadcast)), shape)
    )
    vector = _to_cartesian(*(values.data.astype(np.float64) for values in broadcast))
    data = _compute_mass(*(lists.sum_elements(Values(component, None, shape)).data for component in vector))
    return Values(data, merge_flags(missing_flags, make_flags(lists.count_elements(broadcast[0]).data == 0, ABSENT)))


def _to_cartesian(pt: Array, eta: Array, phi: Array, m: Array) -> tuple[Array, Array, Array, Array]:
    pz = pt * np.sinh(eta)
    return pt * np.cos(phi), pt * np.sin(phi), pz, np.sqrt(pt**2 + pz**2 + m**2)


def _compute_mass(px: Array, py: Array, pz: Array, energy: Array) -> Array:
    # Only rounding can make the square negative.
    return np.asarray(np.sqrt(np.maximum(energy**2 - px**2 - py**2 - pz**2, 0)))
