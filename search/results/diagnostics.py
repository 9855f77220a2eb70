"""Assesses a final training: whether it overfitted, and what twice the time would gain."""

from dataclasses import replace

from stichos.dashboards.report.data import TrainingDiagnostics
from stichos.search.config.space import Params
from stichos.search.planning.cost import count_parameters
from stichos.search.planning.plan import TRIAL_TIME_FRACTION
from stichos.search.planning.prior import find_best_point
from stichos.search.planning.scaling_law import CorpusSize, load_scaling_law
from stichos.search.state.records import RunRecord, Stage, list_lineage
from stichos.search.state.search_directory import BestModel, SearchDirectory
from stichos.trainables.config import PretrainConfig

# In nats. Between evaluations, the loss of a run that is still learning rises by less than this.
_MIN_OVERFIT_RISE = 0.03
_MIN_OVERFIT_EPOCHS = 2


def count_trial_parameters(directory: SearchDirectory, trial: RunRecord) -> int | None:
    """None if the search stored too little to tell."""
    plan, search = directory.state.plan, directory.journal.records.get(Stage.SEARCH)
    if not (search and (max_vocab_size := search.params.get("corpus.vocab_size"))):
        return None
    vocab_size = plan.forecaster.get_corpus(trial.params).vocab_size if plan else trial.params.get("vocab_size")
    return count_parameters(_resolve_params(trial.params), min(vocab_size or max_vocab_size, max_vocab_size))


def diagnose_training(directory: SearchDirectory, best: BestModel) -> TrainingDiagnostics | None:
    """None until there is a final training."""
    if not (best.final and (corpus := _get_corpus_size(directory, best))):
        return None
    tokens = sum(final.tokens for final in list_lineage(directory.journal.records, best.final)[1:])
    epochs = (best.trial.tokens + tokens) / corpus.train_tokens
    curve = [point.metrics for point in best.final.points if "val_loss" in point.metrics]
    lowest_loss = min(metrics["val_loss"] for metrics in curve) if curve else 0.0
    if best.run.stage == Stage.FINAL or not directory.state.plan:
        lowest_loss = min(lowest_loss, best.run.best_score or 0.0)
    # With too high a learning rate, the training loss would rise too.
    is_overfitted = (
        epochs >= _MIN_OVERFIT_EPOCHS
        and len(curve) > 1
        and curve[-1]["val_loss"] - lowest_loss > _MIN_OVERFIT_RISE
        and curve[-1]["train_loss"] < curve[0]["train_loss"]
    )
    gain = None
    if tokens and corpus.unigram_loss and not directory.state.settings.get("start_from"):
        gain = 0.0 if is_overfitted else max(0.0, _predict_gain(directory, best, corpus, tokens))
    return TrainingDiagnostics(tokens, epochs, is_overfitted, gain)


def _get_corpus_size(directory: SearchDirectory, best: BestModel) -> CorpusSize | None:
    if directory.state.plan:
        return directory.state.plan.forecaster.get_corpus(best.trial.params)
    params, scores = directory.journal.records[Stage.SEARCH].params, best.run.scores or {}
    if not (train_tokens := scores.get("train_tokens", params.get("corpus.train_tokens"))):
        return None
    return CorpusSize(params["corpus.vocab_size"], train_tokens, scores.get("unigram_loss", 0.0))


def _predict_gain(directory: SearchDirectory, best: BestModel, corpus: CorpusSize, tokens: int) -> float:
    """Within `minutes`, a longer search could also choose other settings. Otherwise they stay the same."""
    params, plan = _resolve_params(best.trial.params), directory.state.plan
    if not plan:
        loss, later_loss = load_scaling_law().predict_loss(params, [tokens, 2 * tokens], corpus, is_final=True)
        return float(loss - later_loss)
    config = directory.state.build_config()
    assert config.minutes
    space = {name: dimension for name, dimension in config.search.space.items() if name != "vocab_size"}
    forecaster, total_seconds = replace(plan.forecaster, corpora={0: corpus}), config.minutes * 60
    # If `minutes` was raised after planning, the final training got the difference.
    seconds = forecaster.final_seconds + total_seconds - sum(plan.stage_seconds.values())

    def predict_min_loss(final_seconds: float) -> float:
        def predict_loss(point: Params) -> float:
            resolved = config.resolve_params({"hidden_dropout_prob": params["hidden_dropout_prob"]} | point)
            return replace(forecaster, final_seconds=final_seconds).predict_final(resolved).loss

        return predict_loss(find_best_point(space, predict_loss))

    return predict_min_loss(seconds) - predict_min_loss(seconds + total_seconds * (1 - TRIAL_TIME_FRACTION))


def _resolve_params(params: Params) -> Params:
    """A trial from an earlier release lacks newer settings."""
    known = {name: value for name, value in params.items() if name in PretrainConfig.model_fields}
    return PretrainConfig(**known).resolve_defaults().model_dump()
