"""Runs trials and a final training on a surrogate, against a simulated clock."""

import math
from dataclasses import dataclass, field

from benchmarks.tuners.surrogate import Surrogate
from stichos.search.config.schema import Config
from stichos.search.config.space import Params
from stichos.search.planning.cost import REFERENCE_CPU, get_tokens_per_step
from stichos.search.planning.overheads import OverheadModel

OVERHEADS = OverheadModel(REFERENCE_CPU, 1.0, None)


@dataclass
class Trial:
    params: Params
    tokens: float = 0.0
    seconds: float = 0.0
    loss: float = math.inf


@dataclass
class Simulation:
    """Every tuner pays for the same steps, evaluations and saves. Startup and export are the same, and are left out."""

    surrogate: Surrogate
    config: Config
    """Has the space and the fixed settings."""
    total_seconds: float
    seed: int
    elapsed_seconds: float = 0.0
    trials: list[Trial] = field(default_factory=list)

    def start_trial(self, point: Params) -> Trial:
        self.trials.append(trial := Trial(self.config.resolve_params(point)))
        self.elapsed_seconds += OVERHEADS.estimate_run_start_seconds(trial.params, self.surrogate.corpus.vocab_size)
        return trial

    def train_until(self, trial: Trial, seconds: float) -> float:
        """Train in whole steps until `trial` has had `seconds`, and return its loss."""
        vocab_size, speed = self.surrogate.corpus.vocab_size, self.surrogate.get_speed(trial.params)
        step_tokens = get_tokens_per_step(trial.params)
        if seconds > trial.seconds:
            tokens = math.ceil((seconds - trial.seconds) * speed / step_tokens) * step_tokens
            trial.tokens, trial.seconds = trial.tokens + tokens, trial.seconds + tokens / speed
            self.elapsed_seconds += tokens / speed + OVERHEADS.estimate_save_seconds(trial.params, vocab_size)
            self.elapsed_seconds += OVERHEADS.estimate_evaluation_seconds(trial.params, vocab_size, is_sampled=True)
            trial.loss = self.surrogate.observe_trial(trial.params, trial.tokens, self.seed)
        return trial.loss

    def finish(self, trial: Trial, max_tokens: float = math.inf) -> float:
        """Continue `trial` for the remaining time, and return its final loss."""
        tokens = max(0.0, self.total_seconds - self.elapsed_seconds) * self.surrogate.get_speed(trial.params)
        if not tokens:
            return trial.loss
        return self.surrogate.predict_loss(trial.params, trial.tokens + min(tokens, max_tokens), is_final=True)
