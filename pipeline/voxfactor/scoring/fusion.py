"""Fusion whose regularisation is chosen by cross-validation over speakers.

The *core* members are the best one and those with a similar cost. Their calibrated mean is the *baseline*, which has no
relative weights to overfit. The fusion's weights are baseline + t (unconstrained − baseline). The fraction t minimises
an upper confidence bound on the cost of held-out speakers relative to the baseline, so the weights depart from the
baseline only as far as the gain is consistent across speakers.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxfactor.arrays import Bools, Float32, Float64, Floats, Ints, Strings
from voxfactor.errors import DataError
from voxfactor.scoring.calibration import Calibration, Calibrator, Quality, build_penalty, stack_quality_measures
from voxfactor.scoring.folds import MIN_FOLD_COUNT, iter_speaker_folds
from voxfactor.scoring.histogram import check_trials
from voxfactor.scoring.logistic import fit_logistic

MIN_FUSION_SPEAKER_COUNT = 20
"""The number of speakers with target trials that `regularisation: auto` needs to estimate a standard error."""

_MAX_CORE_COST_RATIO = 1.25
_SYSTEM_PENALTY = 1.0  # Weak, because the fraction does the shrinking.
_STANDARD_ERROR_COUNT = 2.0
_FRACTIONS = np.linspace(0, 1, 21)
_MAX_SAMPLED_TRIALS_PER_CLASS = 100_000


def is_regularisation_tunable(settings: Calibration, system_count: int, target_speakers: Ints | Strings) -> bool:
    """Return whether a fusion cross-validates its regularisation, given the speaker of each target trial."""
    is_automatic = settings.regularisation == "auto" and system_count > 1
    return is_automatic and len(np.unique(target_speakers)) >= MIN_FUSION_SPEAKER_COUNT


def fit_fusion(
    settings: Calibration,
    scores: Floats,
    is_target: Bools,
    quality: Quality | None,
    model_speakers: Ints,
    test_speakers: Ints,
) -> Calibrator:
    """Return the fusion of `scores` (trial, system), given the integer speaker codes of both sides of each trial.

    It equals `settings.fit` for one system, an explicit `regularisation`, or fewer than 20 speakers.
    """
    fusion = _tune_fusion(settings, scores, is_target, quality, model_speakers, test_speakers)
    if fusion is None:
        return settings.fit(scores, is_target, quality)
    return fusion.fit(scores.T, is_target, stack_quality_measures(settings.quality, quality, len(scores)))


def cross_validate_fusion(
    settings: Calibration,
    scores: Floats,
    is_target: Bools,
    quality: Quality | None,
    model_speakers: Ints,
    test_speakers: Ints,
) -> Float32:
    """Return each trial's LLR from weights that were fitted without either of its speakers.

    The standardisation, the core members and the amount of shrinkage are those of `fit_fusion` on all trials.
    """
    fusion = _tune_fusion(settings, scores, is_target, quality, model_speakers, test_speakers)
    if fusion is None:
        return settings.cross_validated(scores, is_target, quality, model_speakers, test_speakers)
    measures, llrs = stack_quality_measures(settings.quality, quality, len(scores)), np.empty(len(scores), np.float32)
    for training, held_out in iter_speaker_folds(is_target, model_speakers, test_speakers):
        calibrator = fusion.fit(scores[training].T, is_target[training], measures.compress(training, axis=1))
        llrs[held_out] = calibrator.compute_llrs(scores[held_out].T, measures[:, held_out])
    return llrs


class _EndPoints(NamedTuple):
    """The weights (feature,) at both ends of the regularisation path."""

    baseline: Float64
    unconstrained: Float64


class _TunedFusion(NamedTuple):
    settings: Calibration
    standardiser: Calibrator
    """Defines the features and the core members. Its weights are zero."""
    initial_weights: _EndPoints
    fraction: float

    def fit(self, scores: Floats, is_target: Bools, measures: Floats) -> Calibrator:
        """Return the calibrator for `scores` (system, trial) and `measures` (measure, trial)."""
        signs, features = self.standardiser.core_signs, self.standardiser.compute_training_features(scores, measures)
        assert signs is not None
        baseline, unconstrained = _fit_end_points(features, is_target, signs, self.settings.prior, self.initial_weights)
        calibrator = replace(self.standardiser, weights=baseline + self.fraction * (unconstrained - baseline))
        return calibrator.with_bounds(scores, is_target, measures) if self.settings.bounds else calibrator


def _tune_fusion(
    settings: Calibration,
    scores: Floats,
    is_target: Bools,
    quality: Quality | None,
    model_speakers: Ints,
    test_speakers: Ints,
) -> _TunedFusion | None:
    """Choose the core members and the fraction on a sample of the trials. Return None if they cannot be chosen."""
    check_trials(scores, is_target, model_speakers, test_speakers)
    if scores.ndim == 1 or not is_regularisation_tunable(settings, scores.shape[1], model_speakers[is_target]):
        return None
    measures, prior = stack_quality_measures(settings.quality, quality, len(scores)), settings.prior
    standardiser = Calibrator.from_inputs(settings.quality, scores.T, is_target, measures)
    sample = _sample_trials(is_target)
    labels, speakers = is_target[sample], (model_speakers[sample], test_speakers[sample])
    signs = _find_core_signs(scores[sample], labels, prior)
    standardiser = replace(standardiser, core_signs=signs)
    features = standardiser.compute_training_features(scores[sample].T, measures[:, sample])
    weights = _fit_end_points(features, labels, signs, prior, _EndPoints(standardiser.weights, standardiser.weights))
    held_out_llrs = np.empty((2, len(sample)))
    try:
        for training, held_out in iter_speaker_folds(labels, *speakers, MIN_FOLD_COUNT):
            fold_weights = _fit_end_points(features.compress(training, axis=1), labels[training], signs, prior, weights)
            held_out_llrs[:, held_out] = np.array(fold_weights) @ features[:, held_out]
    except DataError:  # For example, one speaker is in every non-target trial.
        return None
    return _TunedFusion(settings, standardiser, weights, _choose_fraction(held_out_llrs, labels, speakers, prior))


def _sample_trials(is_target: Bools) -> Ints:
    """Return the indices of a seeded sample of each class, which bounds the time of the cross-validation."""
    random = np.random.default_rng(0)
    samples = [
        random.choice(indices, min(len(indices), _MAX_SAMPLED_TRIALS_PER_CLASS), replace=False)
        for indices in map(np.flatnonzero, (is_target, ~is_target))
    ]
    return np.sort(np.concatenate(samples))


def _find_core_signs(scores: Floats, is_target: Bools, prior: float) -> Float64:
    """Return (system,) values: 0 outside the core, and otherwise 1, or −1 if targets have the lower scores."""
    signs, costs = [], []
    for system_scores in scores.T:
        calibrator = Calibration(prior=prior).fit(system_scores, is_target)
        signs.append(-1.0 if calibrator.system_weights[0] < 0 else 1.0)
        costs.append(_compute_trial_costs(calibrator.apply(system_scores), is_target, prior).sum())
    return np.where(np.array(costs) <= _MAX_CORE_COST_RATIO * min(costs), signs, 0.0)


def _fit_end_points(
    features: Float32, is_target: Bools, signs: Float64, prior: float, initial_weights: _EndPoints
) -> _EndPoints:
    penalty = build_penalty(signs, len(features), _SYSTEM_PENALTY)
    # The columns span the weights that are a multiple of `signs` for the systems, and free for the other features.
    basis = np.delete(np.eye(len(features)), np.s_[2 : 1 + len(signs)], axis=1)
    basis[1 : 1 + len(signs), 1] = signs / np.linalg.norm(signs)
    coordinates = fit_logistic(
        basis.T.astype(np.float32) @ features,
        is_target,
        prior,
        basis.T @ penalty @ basis,
        basis.T @ initial_weights.baseline,
    )
    unconstrained = fit_logistic(features, is_target, prior, penalty, initial_weights.unconstrained)
    return _EndPoints(basis @ coordinates, unconstrained)


def _choose_fraction(held_out_llrs: Float64, is_target: Bools, speakers: tuple[Ints, Ints], prior: float) -> float:
    """Return the fraction with the lowest upper bound on its excess cost, given the LLRs (end point, trial)."""
    baseline_llrs, unconstrained_llrs = held_out_llrs
    baseline_costs = _compute_trial_costs(baseline_llrs, is_target, prior)
    speaker_indices = np.unique(np.concatenate(speakers), return_inverse=True)[1].reshape(2, -1)

    def compute_upper_bound(fraction: float) -> float:
        llrs = baseline_llrs + fraction * (unconstrained_llrs - baseline_llrs)
        excess_costs = _compute_trial_costs(llrs, is_target, prior) - baseline_costs
        standard_error = _estimate_standard_error(excess_costs, is_target, speaker_indices)
        return float(excess_costs.sum() + _STANDARD_ERROR_COUNT * standard_error)

    return float(min(_FRACTIONS, key=compute_upper_bound))


def _compute_trial_costs(llrs: Floats, is_target: Bools, prior: float) -> Float64:
    """Return each trial's term of the cross-entropy at `prior`."""
    target_count, log_odds = np.count_nonzero(is_target), llrs + np.log(prior / (1 - prior))
    trial_weights = np.where(is_target, prior / target_count, (1 - prior) / (len(is_target) - target_count))
    return trial_weights * np.logaddexp(0, np.where(is_target, -log_odds, log_odds))


def _estimate_standard_error(terms: Float64, is_target: Bools, speaker_indices: Ints) -> float:
    """Return the standard error of the sum of `terms` over speakers, by the infinitesimal jackknife.

    `speaker_indices` is (side, trial). A target trial depends on one speaker, and a non-target trial on two.
    """
    residuals = terms - np.where(is_target, terms[is_target].mean(), terms[~is_target].mean())
    speaker_count = int(speaker_indices.max()) + 1
    influences = np.bincount(speaker_indices[0], residuals, speaker_count)
    influences += np.bincount(speaker_indices[1], residuals * ~is_target, speaker_count)
    return float(np.linalg.norm(influences))
