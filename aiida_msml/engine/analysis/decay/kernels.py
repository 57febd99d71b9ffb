"""The DII and its closed-form gradient, one frame (row) against all others (columns) at a time.

    DII = mean_i S_i    S_i = sum_j c_ij r_ij    c_ij = softmax_j(-d_ij^2 / lambda_i)    lambda_i = 0.1 d_ik^2

`values` is (features, columns) and `ranks` (rows, columns), both float32 and padded to a multiple of BLOCK columns.
Row i is column i. Ranks are scaled to average 1, and are negative where j may not be a neighbour of i.
"""

import math

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.lanes import (
    LANES,
    Lanes,
    add_lanes,
    any_below,
    exp,
    kernel,
    load,
    part,
    rounded,
    spread,
    store,
    where_below,
)

BLOCK = 2 * LANES
SMOOTHING = 0.1
FAR = 1e30
REACH = 2.5  # times d_ik^2: a frame beyond weighs under e^-15 of the nearest
LEAST_RADIUS = 1e-12  # d_ik^2 is zero among equal values
MOMENTUM, VARIANCE_MOMENTUM, EPSILON = 0.9, 0.999, 1e-8


@part
def _squared_separation(values: Floats, feature: int, start: int, own: Lanes, period: float) -> Lanes:
    separation = load(values, (feature, start)) - own
    if period > 0:
        separation -= period * rounded(separation * (1 / period))
    return separation * separation


@part
def _fill_distances(
    values: Floats, periods: Floats, weights: Floats, ranks: Floats, row: int, distances: Floats
) -> None:
    for start in range(0, len(distances), LANES):
        store(distances, start, where_below(load(ranks, (row, start)), 0.0, FAR, 0.0))
    for feature in range(len(weights)):
        own, period, scale = spread(values[feature, row]), periods[feature], spread(weights[feature] ** 2)
        for start in range(0, len(distances), LANES):
            square = _squared_separation(values, feature, start, own, period)
            store(distances, start, load(distances, start) + scale * square)


@part
def _split_at(distances: Floats, limit: float, spare: Floats) -> tuple[int, float, float]:
    """How many distances are below the limit, the largest of those, and the smallest of the others."""
    count, under, over = spread(0.0), spread(0.0), spread(FAR)
    for start in range(0, len(distances), LANES):
        found = load(distances, start)
        count += where_below(found, limit, 1.0, 0.0)
        below, above = where_below(found, limit, found, 0.0), where_below(found, limit, FAR, found)
        under, over = where_below(under, below, below, under), where_below(above, over, above, over)
    store(spare, 0, under)
    store(spare, LANES, over)
    largest, smallest = spare[0], spare[LANES]
    for lane in range(1, LANES):
        largest, smallest = max(largest, spare[lane]), min(smallest, spare[LANES + lane])
    return int(add_lanes(count)), largest, smallest


@part
def _kth_smallest(distances: Floats, k: int, guess: float, dimensions: int, spare: Floats) -> float:
    """Counting is several times quicker than partitioning. Each count rules out at least one value."""
    low, high, before_low, up_to_high = np.float32(0), np.float32(FAR), 0, 0
    limit = np.float32(max(guess, LEAST_RADIUS))
    while True:
        count, under, over = _split_at(distances, limit, spare)
        if count == k:
            return under
        if count == k - 1:
            return over
        if count > k:
            high, up_to_high = under, count
        else:
            low, before_low = over, count
        if low >= high:
            return float(high)
        if low > 0 and up_to_high:
            limit = np.float32(low + (high - low) * (k - before_low) / (up_to_high - before_low + 1))
        else:  # the count grows as a power of the radius
            limit = np.float32(max(limit, low) * ((k - 0.5) / (count + 0.5)) ** (2 / min(dimensions, 6)))
        if not low < limit <= high:
            limit = high if up_to_high else np.float32(2 * low)


@part
def _mean_rank(distances: Floats, ranks: Floats, row: int, radius: float, shares: Floats) -> tuple[float, float]:
    """S_i, and the sum of the unnormalised c_ij, which are left in `shares`."""
    total, ranked, sharpness = spread(0.0), spread(0.0), spread(-1 / (SMOOTHING * radius))
    for start in range(0, len(distances), LANES):
        found = load(distances, start)
        share = where_below(found, REACH * radius, exp(found * sharpness), 0.0)
        store(shares, start, share)
        total += share
        ranked += share * load(ranks, (row, start))
    return add_lanes(ranked) / add_lanes(total), add_lanes(total)


@part
def _column_at(distances: Floats, radius: float) -> int:
    for start in range(0, len(distances), LANES):
        found = load(distances, start)
        if any_below(where_below(found, radius, FAR, found - radius), 1e-35):
            for column in range(start, start + LANES):
                if distances[column] == radius:
                    return column
    return 0


@kernel
def _sweep(
    values: Floats,
    periods: Floats,
    weights: Floats,
    ranks: Floats,
    k: int,
    first_row: int,
    radii: Floats,
    results: Floats,
    gradient: Floats,
) -> None:
    """Fill `results` with S_i of the rows from `first_row` on, and any `gradient` with that of their mean.

    `radii` keeps each row's last d_ik^2, as the guess for the next sweep.
    """
    columns = values.shape[1]
    memory = np.empty(2 * columns + BLOCK, np.float32)
    distances, shares, spare = memory[:columns], memory[columns : 2 * columns], memory[2 * columns :]
    gradient[:] = 0
    radius = np.float32(1e-3)
    for index in range(len(results)):
        row = (first_row + index) % len(ranks)
        _fill_distances(values, periods, weights, ranks, row, distances)
        radius = _kth_smallest(distances, k, radii[row] if radii[row] else radius, len(weights), spare)
        radii[row] = radius
        mean, total = _mean_rank(distances, ranks, row, max(radius, LEAST_RADIUS), shares)
        results[index] = mean
        if not len(gradient) or radius < LEAST_RADIUS:
            continue
        # With e_ij = c_ij (r_ij - S_i) / lambda_i: dS_i/dw = -2 w sum_j e_ij (D_ij^2 - d_ij^2 D_ik^2 / d_ik^2).
        through_lambda = spread(0.0)
        for start in range(0, columns, LANES):
            excess = load(shares, start) * (load(ranks, (row, start)) - mean)
            store(shares, start, excess)
            through_lambda += excess * load(distances, start)
        shares[_column_at(distances, radius)] -= add_lanes(through_lambda) / radius
        for feature in range(len(weights)):
            own, period, even, odd = spread(values[feature, row]), periods[feature], spread(0.0), spread(0.0)
            for start in range(0, columns, BLOCK):
                even += load(shares, start) * _squared_separation(values, feature, start, own, period)
                odd += load(shares, start + LANES) * _squared_separation(values, feature, start + LANES, own, period)
            scale = total * SMOOTHING * radius * len(results)
            gradient[feature] -= 2 * weights[feature] * add_lanes(even + odd) / scale


def row_values(
    values: Floats, periods: Floats, weights: Floats, ranks: Floats, k: int, gradient: Floats | None = None
) -> Floats:
    results, wanted = np.empty(len(ranks)), np.empty(0) if gradient is None else gradient
    _sweep(values, periods, weights, ranks, k, 0, np.zeros(len(ranks), np.float32), results, wanted)
    return results


@kernel
def train(
    values: Floats, periods: Floats, start: Floats, ranks: Floats, k: int, batch: int, epochs: int, rate: float
) -> Floats:
    """Adam on the weights, whose norm is held. Each epoch takes the next `batch` rows."""
    weights, norm = start.copy(), math.sqrt((start * start).sum())
    gradient, mean, variance = np.zeros(len(start)), np.zeros(len(start)), np.zeros(len(start))
    radii, results = np.zeros(len(ranks), np.float32), np.empty(batch)
    for epoch in range(epochs):
        _sweep(values, periods, weights, ranks, k, epoch * batch, radii, results, gradient)
        step, square = rate * (1 + math.cos(math.pi * epoch / epochs)) / 2, 0.0
        for feature in range(len(start)):
            mean[feature] += (1 - MOMENTUM) * (gradient[feature] - mean[feature])
            variance[feature] += (1 - VARIANCE_MOMENTUM) * (gradient[feature] ** 2 - variance[feature])
            size = math.sqrt(variance[feature] / (1 - VARIANCE_MOMENTUM ** (epoch + 1)))
            weights[feature] -= step * mean[feature] / (1 - MOMENTUM ** (epoch + 1)) / (size + EPSILON)
            square += weights[feature] ** 2
        weights *= norm / math.sqrt(square)
    return weights
