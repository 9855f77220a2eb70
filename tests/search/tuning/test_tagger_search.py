import pytest

from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.config.loader import load_finetune_config
from stichos.search.state.records import RunRecord, RunStatus, Stage, list_comparable_taggers
from stichos.search.tuning.tagger_search import TaggerSearch


def run_tagger_search(runs, *overrides, get_score=lambda params: params["bpe_dropout"]):
    """Append to `runs`, with `get_score` instead of training."""
    model_config, treebank = {"hidden_size": 256, "stichos": {}}, Treebank([TaggedSentence(["a"], ["X"])], [], [])
    search = TaggerSearch(load_finetune_config(list(overrides)), model_config, treebank)

    def train_tagger(config):
        score = get_score(params := config.model_dump())
        status = RunStatus.FAILED if score is None else RunStatus.FINISHED
        runs.append(RunRecord(str(len(runs)), Stage.TAGGER, params, search.tags, status=status, best_score=score))
        return runs[-1]

    return search.run_trials(train_tagger, list_comparable_taggers(runs, None, search.tags))


def test_resume_trains_only_missing_trials():
    uninterrupted, resumed = [], []
    best = run_tagger_search(uninterrupted, "tagger.trials=6")
    run_tagger_search(resumed, "tagger.trials=3")
    run_tagger_search(resumed, "tagger.trials=6")
    assert [run.params for run in resumed] == [run.params for run in uninterrupted]
    assert len({run.params["learning_rate"] for run in uninterrupted}) == 6
    assert best.best_score == max(run.best_score for run in uninterrupted)


def test_config_change_excludes_earlier_taggers():
    runs = []
    for epochs in (1, 2, 1):
        assert run_tagger_search(runs, f"tagger.epochs={epochs}").name == str(len(runs) - 1)
    assert len(runs) == 3


def test_first_trial_may_be_outside_the_space():
    runs, space = [], "tagger.space={precision: {choice: [fp32]}, patience: {uniform: [1, 3]}}"
    run_tagger_search(runs, "tagger.trials=3", space)
    assert [run.params["precision"] for run in runs] == ["auto", "fp32", "fp32"]


def test_search_restarts_after_all_trials_failed():
    runs = []
    with pytest.raises(InputError, match="fine-tuning failed"):
        run_tagger_search(runs, get_score=lambda params: None)
    assert run_tagger_search(runs).name == "1"


def test_tagger_search_skips_duplicate_settings():
    runs = []
    for _ in range(2):
        run_tagger_search(runs, "tagger.trials=5", "tagger.space={bpe_dropout: {choice: [0.05, 0.1]}}")
        assert [run.params["bpe_dropout"] for run in runs] == [0.05, 0.1]
