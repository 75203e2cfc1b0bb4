"""The mixture kernels for a CPU, which accumulate sparse posteriors in Numba loops. `Kernels` documents them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from voxfactor.arrays import Float32, Float64, Floats, Ints
from voxfactor.jit import jit
from voxfactor.jit.simd import LANE_COUNT, load, store
from voxfactor.kernels.accumulators import GmmAccumulator
from voxfactor.kernels.posteriors import PosteriorComputer
from voxfactor.kernels.products import allocate_square, compute_gram_triangle
from voxfactor.kernels.selection import group_by_component

if TYPE_CHECKING:
    from voxfactor.mixtures import BackgroundModel, Mixture, Pruning


def accumulate_gmm(
    mixture: "Mixture", pruning: "Pruning", batches: Iterable[Floats], *, full_covariance: bool
) -> GmmAccumulator:
    """Accumulate each chunk's statistics in float32, and sum the chunks in float64."""
    component_count, dimension = mixture.means.shape
    posterior_computer = PosteriorComputer(mixture, pruning)
    means = posterior_computer.centre_rows(mixture.means)
    zeroth_order, first_order = np.zeros(component_count), np.zeros(means.shape)
    second_order = np.zeros((component_count, dimension, dimension) if full_covariance else means.shape)
    accumulate_chunk = _accumulate_full if full_covariance else _accumulate_diagonal
    log_likelihood = 0.0
    for batch in batches:
        for chunk in posterior_computer.iter_posteriors(batch):
            accumulate_chunk(
                chunk.frames,
                chunk.offsets,
                chunk.components,
                chunk.weights,
                means,
                zeroth_order,
                first_order,
                second_order,
            )
            log_likelihood += chunk.log_likelihood
    if full_covariance:
        second_order += np.tril(second_order, -1).mT
    return GmmAccumulator(zeroth_order, first_order[:, :dimension], second_order[:, :dimension], log_likelihood)


def compute_statistics(background: "BackgroundModel", frames: Floats, offsets: Ints) -> tuple[Float32, Float32]:
    """Accumulate each utterance's centred statistics, and then project all utterances at once."""
    means = background.posterior_computer.centre_rows(background.mixture.means)
    projections = background.projections.astype(np.float32)
    counts = np.zeros((len(offsets) - 1, len(means)), np.float32)
    first_order = np.zeros((len(offsets) - 1, *means.shape), np.float32)
    for chunk in background.posterior_computer.iter_posteriors(frames):
        _accumulate_utterance_statistics(
            chunk.frames, chunk.offsets, chunk.components, chunk.weights, means, offsets, counts, first_order
        )
        offsets = offsets - len(chunk.frames)
    first_order = first_order[:, :, : projections.shape[1]]
    if projections.ndim == 2:
        return counts, first_order * projections
    projected = np.empty((*counts.shape, projections.shape[2]), np.float32)
    np.matmul(first_order.swapaxes(0, 1), projections, out=projected.swapaxes(0, 1))
    return counts, projected


@jit
def _accumulate_diagonal(
    frames: Float32,
    offsets: Ints,
    components: Ints,
    weights: Float32,
    means: Float32,
    zeroth_order: Float64,
    first_order: Float64,
    second_order: Float64,
) -> None:
    chunk_first_order, chunk_second_order = np.zeros_like(means), np.zeros_like(means)
    for t in range(len(frames)):
        for entry in range(offsets[t], offsets[t + 1]):
            component, weight = components[entry], weights[entry]
            zeroth_order[component] += weight
            for i in range(0, means.shape[1], LANE_COUNT):
                centred = load(frames, t, i) - load(means, component, i)
                store(load(chunk_first_order, component, i) + weight * centred, chunk_first_order, component, i)
                squares = load(chunk_second_order, component, i) + weight * centred * centred
                store(squares, chunk_second_order, component, i)
    first_order += chunk_first_order
    second_order += chunk_second_order


@jit
def _accumulate_full(
    frames: Float32,
    offsets: Ints,
    components: Ints,
    weights: Float32,
    means: Float32,
    zeroth_order: Float64,
    first_order: Float64,
    second_order: Float64,
) -> None:
    """Add to the lower triangles of `second_order`."""
    component_count, dimension = second_order.shape[:2]
    starts, entries, frame_indices = group_by_component(offsets, components, component_count)
    scatter, chunk_first_order = allocate_square(dimension), np.zeros_like(means)
    scaled = np.zeros((len(frames), scatter.shape[1]), np.float32)
    for component in range(component_count):
        frame_count = starts[component + 1] - starts[component]
        if not frame_count:
            continue
        for j in range(frame_count):
            weight, frame_index = weights[entries[starts[component] + j]], frame_indices[starts[component] + j]
            sqrt_weight = np.sqrt(weight)
            zeroth_order[component] += weight
            for i in range(0, means.shape[1], LANE_COUNT):
                centred = load(frames, frame_index, i) - load(means, component, i)
                store(sqrt_weight * centred, scaled, j, i)
                store(load(chunk_first_order, component, i) + weight * centred, chunk_first_order, component, i)
        compute_gram_triangle(scaled[:frame_count], scatter, False)
        for i in range(dimension):
            for j in range(i + 1):
                second_order[component, i, j] += scatter[i, j]
    first_order += chunk_first_order


@jit
def _accumulate_utterance_statistics(
    frames: Float32,
    offsets: Ints,
    components: Ints,
    weights: Float32,
    means: Float32,
    bounds: Ints,
    counts: Float32,
    first_order: Float32,
) -> None:
    for utterance in range(len(counts)):
        for t in range(max(bounds[utterance], 0), min(bounds[utterance + 1], len(frames))):
            for entry in range(offsets[t], offsets[t + 1]):
                component, weight = components[entry], weights[entry]
                counts[utterance, component] += weight
                for i in range(0, means.shape[1], LANE_COUNT):
                    centred = load(frames, t, i) - load(means, component, i)
                    store(
                        load(first_order, utterance, component, i) + weight * centred,
                        first_order,
                        utterance,
                        component,
                        i,
                    )
