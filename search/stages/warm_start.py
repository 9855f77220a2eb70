"""Imports the trials of the search in `search.warm_start`."""

import logging
import uuid
from dataclasses import replace

from stichos.data_prep.storage.paths import copy_files
from stichos.search.config.schema import Config
from stichos.search.config.space import Params, TrialConfig
from stichos.search.planning.forecast import PREDICTED_LOSS, Forecaster
from stichos.search.planning.plan import SearchPlan
from stichos.search.stages.context import SearchContext
from stichos.search.state.records import WARM_START_TAG, RunRecord, Stage, format_run_name
from stichos.search.state.retention import list_ranked_trials
from stichos.search.state.search_directory import SearchDirectory, has_model_files
from stichos.search.state.search_state import DATA_DIGESTS_KEY
from stichos.search.tuning.predictions import extrapolate_prediction
from stichos.trainables.config import MODEL_FILES

_RETRAINED_TRIAL_COUNT = 3
# Two calibrations of one machine can differ by nearly this much.
_MAX_SPEED_RATIO = 2.5
# Losses are comparable only if these settings are equal. So must be the data, and the validation length.
_SHARED_KEYS = ("start_from", "search.budget.tokens", "search.budget.epochs", "search.budget.minutes")

logger = logging.getLogger("stichos")


def run_warm_start(context: SearchContext, source: SearchDirectory) -> list[Params]:
    """Add the comparable trials of `source` to the journal. Return the settings that must be trained again."""
    config, journal = context.config, context.journal
    trials = [trial for trial in source.journal.list_runs(Stage.TRIAL) if trial.tokens and not trial.is_running]
    is_comparable = _is_comparable(context, source, trials)
    reusable = [trial for trial in trials if is_comparable and _is_in_space(context, trial.params)]
    imported: list[RunRecord] = []
    for number, trial in enumerate(reusable, start=1):
        name, checkpoint = format_run_name(Stage.TRIAL, number), source.layout.get_checkpoint(trial.name)
        if has_checkpoint := has_model_files(checkpoint):
            copy_files(checkpoint, context.layout.get_checkpoint(name), MODEL_FILES)
        params = config.resolve_params(trial.params)
        record = replace(
            trial,
            name=name,
            key=uuid.uuid5(uuid.NAMESPACE_OID, context.directory.state.id + trial.key).hex,
            params=params,
            stage_seconds=0.0,
            scores=None,
        )
        record = replace(record, tags={WARM_START_TAG: source.layout.root.name}, is_model_lost=not has_checkpoint)
        record = extrapolate_prediction(_recompute_predictions(record, context.forecaster), imported)
        imported.append(journal.save_record(record))
    logger.info("Warm start: reusing %d of the %d trials of %s", len(imported), len(trials), source.layout.root)
    best = min((trial for trial in imported if trial.has_succeeded), key=lambda trial: trial.rank_score, default=None)
    top_trials = list_ranked_trials(source.journal)[:_RETRAINED_TRIAL_COUNT]
    points = [_find_nearest_point(config, trial.params) for trial in top_trials if trial not in reusable]
    return [best.params, *points] if best and best.is_model_lost else points


def _is_comparable(context: SearchContext, source: SearchDirectory, trials: list[RunRecord]) -> bool:
    own, other = context.directory.state, source.state
    return (
        bool(trials)
        and own.settings[DATA_DIGESTS_KEY][0] == other.settings[DATA_DIGESTS_KEY][0]
        and (_has_similar_speed(context.forecaster, other.plan, trials[0].params) if own.plan else not other.plan)
        and ("vocab_size" in context.config.search.space) == ("vocab_size" in trials[0].params)
        and all(own.settings.get(key) == other.settings.get(key) for key in _SHARED_KEYS)
        and context.config.validation_length == other.build_config().validation_length
        and context.config.compares_word_loss == any(trial.word_loss for trial in trials)
    )


def _has_similar_speed(forecaster: Forecaster | None, plan: SearchPlan | None, params: Params) -> bool:
    """A prediction uses the trial's measured speed. Without predictions, trials of other lengths are not comparable."""
    if not (forecaster and plan):
        return False
    vocab_size = plan.forecaster.get_corpus(params).vocab_size
    models = forecaster.cost_model, plan.forecaster.cost_model
    shorter, longer = sorted(float(model.predict_step_seconds(params, vocab_size)) for model in models)
    return longer < _MAX_SPEED_RATIO * shorter


def _find_nearest_point(config: Config, params: Params) -> Params:
    point = {}
    for name, dimension in config.search.space.items():
        if (value := params.get(name)) is not None:
            sample = dimension.encode_value(value)
            sample = dimension.choice[int(sample)] if dimension.choice else sample
            is_valid = value in dimension and name != "vocab_size"
            point[name] = value if is_valid else dimension.decode_sample(TrialConfig, name, sample)
    return point


def _is_in_space(context: SearchContext, params: Params) -> bool:
    """A trial with a setting that the user has since excluded must not win. The plan's dropout is not the user's."""
    point = _find_nearest_point(context.config, params)
    if context.directory.state.plan and "pretrain.hidden_dropout_prob" not in context.directory.state.settings:
        point.setdefault("hidden_dropout_prob", params["hidden_dropout_prob"])
    return params.items() <= context.config.resolve_params(point).items()


def _recompute_predictions(trial: RunRecord, forecaster: Forecaster | None) -> RunRecord:
    """The earlier prediction was for another final budget."""
    if not (forecaster and trial.points):
        return trial
    losses = [forecaster.predict_from_trial(trial.params, point.tokens, point.metrics) for point in trial.points]
    points = (
        point._replace(metrics=point.metrics | {PREDICTED_LOSS: loss})
        for point, loss in zip(trial.points, losses, strict=True)
    )
    return replace(trial, points=tuple(points), predicted_loss=losses[-1])
