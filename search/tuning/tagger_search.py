"""Chooses the tagger settings to try. The tagger stage and `stichos finetune` both use it."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

from stichos.data_prep.errors import InputError
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.config.schema import FinetuneConfig
from stichos.search.config.space import Dimension, Params, Space
from stichos.search.state.records import TAGGER_SEARCH_TAG, RunRecord, select_best_run
from stichos.trainables.config import TaggerConfig, get_source_model_type
from stichos.trainables.job import Failure

logger = logging.getLogger("stichos")


class TaggerSearch:
    def __init__(self, config: FinetuneConfig, model_config: dict[str, Any], treebank: Treebank) -> None:
        """`model_config` is the config.json of the pretrained model."""
        self._trial_count, self._seed = config.tagger.trials, config.seed
        word_count = sum(len(sentence.words) for sentence in treebank.train)
        self._task = model_config["hidden_size"], bool(get_source_model_type(model_config)), word_count
        self.base_config = config.tagger.resolve_defaults(*self._task)
        self.space = config.tagger.space or (_build_default_space(self.base_config) if self._trial_count > 1 else {})
        settings = config.tagger.model_dump_json(exclude={"trials"})
        self.tags = {TAGGER_SEARCH_TAG: hashlib.sha256(settings.encode()).hexdigest()[:16]}

    def run_trials(
        self, train_tagger: Callable[[TaggerConfig], RunRecord], previous: Sequence[RunRecord] = ()
    ) -> RunRecord:
        """Train the trials missing from `previous`, and return the best. If all of those failed, start over."""
        trials = [trial for trial in previous if trial.is_finished_or_failed]
        have_all_failed = trials and select_best_run(trials).best_score is None
        if have_all_failed and (len(trials) >= self._trial_count or not self._sample_config(trials)):
            trials = []
        while len(trials) < self._trial_count:
            if not (config := self._sample_config(trials) if trials else self.base_config):
                logger.info("Tagger: tagger.space has no untried setting left after %d trials", len(trials))
                break
            trials.append(train_tagger(config))
        best = select_best_run(trials)
        if best.best_score is None:
            setting = "learning_rate" if best.reason == Failure.DIVERGED else "batch_size"
            raise InputError(
                f"fine-tuning failed ({best.reason}) at tagger.{setting}={best.params[setting]}. Lower it."
            )
        return best

    def _sample_config(self, trials: list[RunRecord]) -> TaggerConfig | None:
        # Imported here, so that a single trial does not import Ray.
        from stichos.search.tuning.tpe import Observation, TpeSearch

        history = [
            Observation(trial.params, 1 - (trial.best_score or 0))
            for trial in trials
            if all(trial.params[name] in dimension for name, dimension in self.space.items())
        ]
        search = TpeSearch(TaggerConfig, self.space, self._trial_count, self._seed)
        tried = [trial.params for trial in trials]
        point = search.sample_point(len(trials), history)
        params = search.find_nearest_untried(point, len(trials), self._resolve_point, tried)
        return TaggerConfig(**params) if params else None

    def _resolve_point(self, point: Params) -> Params:
        return self.base_config.model_copy(update=point).resolve_defaults(*self._task).model_dump()


def _build_default_space(config: TaggerConfig) -> Space:
    assert config.learning_rate
    return {
        "learning_rate": Dimension(loguniform=(config.learning_rate / 3, config.learning_rate * 3)),
        "hidden_dropout_prob": Dimension(uniform=(0, 0.3)),
        "bpe_dropout": Dimension(uniform=(0, 0.2)),
    }
