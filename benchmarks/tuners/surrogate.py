"""Interpolates the recorded curves of one corpus, so that a tuner can be replayed on settings that were not recorded.

It is a Gaussian process, and shares nothing with the scaling law that Stichos predicts with.
"""

import math
import warnings
import zlib
from functools import cached_property

import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from benchmarks.tuners.fit import FOLD_COUNT, Sample, get_corpus_size, iterate_evaluations
from benchmarks.tuners.record import resolve_params
from stichos.search.config.space import Params
from stichos.search.planning.cost import REFERENCE_CPU, get_tokens_per_step

_SETTINGS = ("num_hidden_layers", "num_attention_heads", "hidden_size", "batch_size", "learning_rate", "weight_decay")
# The reference cost model's error on timed steps, and the difference between seeds in nats.
_SPEED_DEVIATION, _LOSS_DEVIATION = 0.11, 0.02
# A model's loss stays near the unigram loss for this many steps, and the recorded curves start after them.
_WARMUP_STEPS = 6
_MAX_KERNEL_POINTS = 400


class Surrogate:
    def __init__(self, samples: list[Sample]) -> None:
        self.samples, self.corpus = samples, get_corpus_size(samples[0])
        self.max_seconds = max(run["seconds"] for sample in samples for run in sample["runs"])
        rows = [
            (_encode_point(params, tokens, is_final), min(loss, self.corpus.unigram_loss + 0.5))
            for sample, params in ((sample, resolve_params(sample["params"])) for sample in samples)
            for _, tokens, is_final, loss in iterate_evaluations(sample)
            if tokens >= _WARMUP_STEPS * get_tokens_per_step(params)
        ]
        points, losses = map(np.array, zip(*rows, strict=True))
        subset = np.random.default_rng(0).permutation(len(losses))[:_MAX_KERNEL_POINTS]
        kernel = _optimize_kernel(points[subset], losses[subset])
        self._process = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True).fit(points, losses)

    def get_speed(self, params: Params) -> float:
        """Return the tokens per second, which differ from the cost model's by a fixed random factor."""
        shape = [params[name] for name in _SETTINGS[:4]]
        factor = math.exp(_SPEED_DEVIATION * _draw_normal(shape))
        return factor * float(REFERENCE_CPU.predict_tokens_per_second(params, self.corpus.vocab_size))

    def predict_loss(self, params: Params, tokens: float, is_final: bool) -> float:
        """Return the mean loss over seeds."""
        warmup_tokens = _WARMUP_STEPS * get_tokens_per_step(params)
        loss = float(self._process.predict([_encode_point(params, max(tokens, warmup_tokens), is_final)])[0])
        return self.corpus.unigram_loss + (loss - self.corpus.unigram_loss) * min(1.0, tokens / warmup_tokens)

    def observe_trial(self, params: Params, tokens: float, seed: int) -> float:
        noise = _LOSS_DEVIATION * _draw_normal([seed, *(params[name] for name in _SETTINGS)])
        return self.predict_loss(params, tokens, is_final=False) + noise

    @cached_property
    def validation_scores(self) -> tuple[float, float]:
        """The rank correlation within a budget and the median error, on the final losses of held-out samples."""
        pairs: dict[float, list[tuple[float, float]]] = {}
        for fold in range(FOLD_COUNT):
            others = [sample for index, sample in enumerate(self.samples) if index % FOLD_COUNT != fold]
            surrogate = Surrogate(others)
            for sample in self.samples[fold::FOLD_COUNT]:
                for seconds, tokens, is_final, loss in iterate_evaluations(sample):
                    if is_final:
                        prediction = surrogate.predict_loss(resolve_params(sample["params"]), tokens, is_final)
                        pairs.setdefault(seconds, []).append((prediction, loss))
        groups = [np.array(group).T for group in pairs.values() if len(group) >= FOLD_COUNT]
        correlations = [stats.spearmanr(*group).statistic for group in groups]
        errors = np.concatenate([np.abs(predicted - actual) for predicted, actual in groups])
        return float(np.average(correlations, weights=[group.shape[1] for group in groups])), float(np.median(errors))


def _encode_point(params: Params, tokens: float, is_final: bool) -> list[float]:
    settings = [math.log(params[name]) for name in _SETTINGS]
    log_tokens = math.log(tokens)
    # The last feature is the step count, up to a constant.
    point = [*settings, 10 * params["hidden_dropout_prob"], float(is_final), log_tokens, log_tokens - settings[3]]
    return [value - center for value, center in zip(point, (1, 1.4, 5, 3.5, -6.5, -2, 0, 0, 12, 8.5), strict=True)]


def _optimize_kernel(points: np.ndarray, losses: np.ndarray) -> kernels.Kernel:
    kernel = kernels.ConstantKernel(1, (0.01, 30)) * kernels.Matern(np.full(points.shape[1], 5.0), (1, 60), nu=2.5)
    kernel += kernels.ConstantKernel(0.02, (1e-4, 1)) * kernels.DotProduct(1, "fixed") + kernels.WhiteKernel(
        1e-3, (2e-4, 0.1)
    )
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        return GaussianProcessRegressor(kernel, normalize_y=True).fit(points, losses).kernel_


def _draw_normal(key: object) -> float:
    return float(np.random.default_rng(zlib.crc32(repr(key).encode())).standard_normal())
