"""Fit the scaling law to curves.jsonl, write its coefficients into the package, and cross-validate its predictions."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, stats

from benchmarks.tuners.record import CURVES_FILE, resolve_params
from stichos.search.planning.cost import get_tokens_per_step
from stichos.search.planning.scaling_law import COEFFICIENTS_FILE, CorpusSize, ScalingLaw

Sample = dict[str, Any]

FOLD_COUNT = 5
# Errors are in units of this many nats. Those above the second number count less than quadratically.
_ERROR_NATS, _OUTLIER_ERROR = 0.05, 3
_CORPUS_OFFSET_NATS = 0.2
# A search evaluates no trial in its warmup, and chooses no model that is this far behind the best.
_MIN_STEPS, _IRRELEVANT_NATS = 8, 1.0
# The evaluations of one curve are far from independent.
_TRIAL_WEIGHT = 0.4
_PRIOR_PAIR_COUNT = 20
_POSITIVE_SUFFIXES = ("scale", "cost", "exponent", "dropout")


@dataclass(frozen=True)
class Observations:
    """One entry per evaluation, as arrays."""

    params: dict[str, np.ndarray]
    corpus: CorpusSize
    corpus_indices: np.ndarray
    tokens: np.ndarray
    is_final: np.ndarray
    losses: np.ndarray
    weights: np.ndarray


def load_samples() -> list[Sample]:
    return [json.loads(line) for line in CURVES_FILE.read_text().splitlines()]


def get_corpus_size(sample: Sample) -> CorpusSize:
    return CorpusSize(sample["vocab_size"], sample["train_tokens"], sample["unigram_loss"])


def iterate_evaluations(sample: Sample) -> Iterator[tuple[float, int, bool, float]]:
    """Yield the budget in seconds, the tokens, whether the run ended there, and the loss."""
    for run in sample["runs"]:
        for tokens, loss in run["trial"]:
            yield run["seconds"], tokens, False, loss
        tokens, loss = run["final"][-1]
        yield run["seconds"], tokens, True, loss or sample["unigram_loss"]


def collect_observations(samples: list[Sample]) -> Observations:
    corpora, rows = sorted({sample["corpus"] for sample in samples}), []
    best_losses: dict[tuple[str, float], float] = {}
    for sample in samples:
        for seconds, _, is_final, loss in iterate_evaluations(sample):
            if is_final:
                key = sample["corpus"], seconds
                best_losses[key] = min(loss, best_losses.get(key, loss))
    for sample in samples:
        params = resolve_params(sample["params"])
        for seconds, tokens, is_final, loss in iterate_evaluations(sample):
            if is_final or tokens >= _MIN_STEPS * get_tokens_per_step(params):
                regret = loss - best_losses[sample["corpus"], seconds]
                weight = 1 / (1 + regret / _IRRELEVANT_NATS) if is_final else _TRIAL_WEIGHT
                rows.append(
                    (params, get_corpus_size(sample), corpora.index(sample["corpus"]), tokens, is_final, loss, weight)
                )
    settings, sizes, *columns = zip(*rows, strict=True)
    arrays = {name: np.array([params[name] for params in settings]) for name in settings[0]}
    return Observations(arrays, CorpusSize(*np.array(sizes).T), *map(np.array, columns))


def fit_law(samples: list[Sample]) -> ScalingLaw:
    """Return the maximum a posteriori estimate. Each corpus gets an offset, which the product does not know."""
    observed, prior = collect_observations(samples), ScalingLaw()
    names = [name for name in prior._fields if name != "residual_persistence"]
    means = np.array([getattr(prior, name) for name in names])
    is_scale = np.array(
        [name.endswith(_POSITIVE_SUFFIXES) and mean > 0 for name, mean in zip(names, means, strict=True)]
    )
    deviations = np.where(np.abs(means) >= 1, 0.7, 0.25)

    def build_law(vector: np.ndarray) -> ScalingLaw:
        scores = vector[: len(names)]
        values = np.where(is_scale, means * np.exp(0.5 * scores), means + deviations * scores)
        return prior._replace(**dict(zip(names, values.tolist(), strict=True)))

    def compute_residuals(vector: np.ndarray) -> np.ndarray:
        predicted = build_law(vector).predict_loss(observed.params, observed.tokens, observed.corpus, observed.is_final)
        offsets = _CORPUS_OFFSET_NATS * vector[len(names) :][observed.corpus_indices]
        errors = (predicted + offsets - observed.losses) / _ERROR_NATS
        return np.concatenate([observed.weights * errors / (1 + (errors / _OUTLIER_ERROR) ** 2) ** 0.25, vector])

    law = build_law(
        optimize.least_squares(compute_residuals, np.zeros(len(names) + observed.corpus_indices.max() + 1)).x
    )
    return law._replace(residual_persistence=_fit_persistence(law, samples))


def iterate_residual_pairs(law: ScalingLaw, sample: Sample) -> Iterator[tuple[float, float, float, float]]:
    """Yield each budget's seconds, final loss, its residual, and the residual at a sixteenth of that budget."""
    params, corpus = resolve_params(sample["params"]), get_corpus_size(sample)
    trial_points = sorted(point for run in sample["runs"] for point in run["trial"])
    for run in sample["runs"]:
        tokens, loss = run["final"][-1]
        if loss and (earlier := [point for point in trial_points if point[0] <= tokens / 14]):
            trial_tokens, trial_loss = earlier[-1]
            trial_residual = trial_loss - float(law.predict_loss(params, trial_tokens, corpus, False))
            yield run["seconds"], loss, loss - float(law.predict_loss(params, tokens, corpus, True)), trial_residual


def _fit_persistence(law: ScalingLaw, samples: list[Sample]) -> float:
    """Regress the final residuals on the trials', within each corpus, since only differences rank trials."""
    centered = []
    for corpus in {sample["corpus"] for sample in samples}:
        pairs = [
            pair[2:] for sample in samples if sample["corpus"] == corpus for pair in iterate_residual_pairs(law, sample)
        ]
        centered += list(np.array(pairs) - np.median(pairs, axis=0)) if pairs else []
    final_residuals, trial_residuals = np.array(centered).T
    slope = np.clip(stats.theilslopes(final_residuals, trial_residuals).slope, 0, 1)
    return float(np.average([slope, ScalingLaw().residual_persistence], weights=[len(centered), _PRIOR_PAIR_COUNT]))


def print_cross_validation(samples: list[Sample]) -> None:
    """Predict each sample's final loss from a law that was fitted without it, and from its early loss."""
    rows: dict[tuple[str, float], list[tuple[float, float]]] = {}
    for fold in range(FOLD_COUNT):
        law = fit_law([sample for index, sample in enumerate(samples) if index % FOLD_COUNT != fold])
        for sample in samples[fold::FOLD_COUNT]:
            for seconds, loss, residual, trial_residual in iterate_residual_pairs(law, sample):
                prediction = loss - residual + law.residual_persistence * trial_residual
                rows.setdefault((sample["corpus"], seconds), []).append((prediction, loss))
    print("corpus     seconds  samples  rank correlation  in the better half  median error")
    for (corpus, seconds), pairs in sorted(rows.items()):
        if len(pairs) >= 5:
            predicted, actual = np.array(sorted(pairs)).T
            half = slice(len(pairs) // 2)
            correlations = [stats.spearmanr(predicted[part], actual[part]).statistic for part in (slice(None), half)]
            error = np.median(np.abs(predicted - actual))
            scores = f"{correlations[0]:>17.2f} {correlations[1]:>19.2f} {error:>13.3f}"
            print(f"{corpus:<10} {seconds:>7g} {len(pairs):>8} {scores}")


def main() -> None:
    samples = load_samples()
    coefficients = {name: float(f"{value:.4g}") for name, value in fit_law(samples)._asdict().items()}
    COEFFICIENTS_FILE.write_text(json.dumps(coefficients, indent=2) + "\n")
    print_cross_validation(samples)


if __name__ == "__main__":
    main()
