import re

import pytest
import yaml

from stichos.data_prep.errors import InputError
from stichos.search.config.loader import PRESETS, load_config
from stichos.search.config.schema import DEFAULT_SPACE, PLANNED_KEYS
from stichos.search.config.validation import iterate_keys
from stichos.trainables.config import ARCHITECTURE_KEYS
from tests.support.data import write_file
from tests.support.processes import ROOT


@pytest.mark.parametrize("preset", PRESETS)
def test_stored_config_round_trips(preset, tmp_path):
    overrides = ["data.corpus=texts", "pretrain.batch_size=8", "search.space.mask_prob.uniform=[.1,.4]"]
    config = load_config([preset, *overrides])
    stored = write_file(tmp_path / "config.yaml", yaml.safe_dump(config.to_stored_dict()))
    assert load_config([str(stored)]) == config


def test_overrides_are_converted_by_schema_type(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config(["name=010", "data.corpus=*.txt", "data.treebank=null", "final.budget.tokens=2e6"])
    assert (config.name, config.data.corpus, config.data.treebank) == ("010", [str(tmp_path / "*.txt")], [])
    assert config.final.budget.model_dump() == {"tokens": 2_000_000, "epochs": None, "minutes": None}
    assert config.output == tmp_path / "runs"


def test_fixed_setting_is_removed_from_space():
    config = load_config(["pretrain.learning_rate=1e-4", "search.space.batch_size=null"])
    assert set(config.search.space) == set(DEFAULT_SPACE) - {"learning_rate", "batch_size"}
    assert config.build_trial_config({}).learning_rate == 1e-4


def test_space_override_replaces_inherited_space():
    assert list(load_config(["search.space={batch_size: {choice: [4, 8]}}"]).search.space) == ["batch_size"]


def test_thesis_sweep_uses_table_4_1_for_unsearched_settings():
    sweep = "search.space={num_hidden_layers: {choice: [2, 4, 8, 12]}}"
    config = load_config(["thesis", "data.corpus=a", "search.method=grid", sweep])
    settings = config.build_trial_config({"num_hidden_layers": 2})
    assert config.search.trials == 4
    assert (settings.num_attention_heads, settings.hidden_size, settings.learning_rate) == (12, 768, 1e-4)


def test_start_from_fixes_architecture_and_lowers_learning_rate():
    config = load_config(["greek-cpu", "data.corpus=a", "start_from=someone/model"])
    assert config.start_from == "someone/model"
    assert config.search.space["learning_rate"].loguniform[1] < 1e-3
    architecture = dict(zip(ARCHITECTURE_KEYS, [12, 12, 768, 3072, "gelu", 1e-12, 514], strict=True))
    assert architecture.items() <= config.apply_architecture(architecture).build_trial_config({}).model_dump().items()
    for override, message in [
        ("pretrain.hidden_size=64", "hidden_size=64, but someone/model has 768"),
        ("pretrain.max_length=600", "at most 512"),
        ("search.space.hidden_size=64", "is fixed by start_from"),
        ("data.lowercase=true", "its own tokenizer"),
    ]:
        with pytest.raises(InputError, match=message):
            load_config(["start_from=someone/model", override]).apply_architecture(architecture)


def test_null_removes_one_budget_limit():
    budget = load_config(["greek-cpu", "data.corpus=a", "final.budget.minutes=null"]).final.budget
    assert (budget.minutes, budget.epochs) == (None, 20)


def test_empty_sections_keep_defaults(tmp_path):
    minimal = write_file(tmp_path / "a.yaml", "data: {corpus: a}\n")
    commented = write_file(tmp_path / "b.yaml", "data: {corpus: a}\ntagger:\n  # epochs: 3\nsearch:\n  space:\n")
    assert load_config([str(commented)]) == load_config([str(minimal)])


def test_repeated_corpus_override_is_rejected():
    with pytest.raises(InputError, match="set twice"):
        load_config(["data.corpus=a", "data.corpus=b"])


def test_file_space_replaces_default_space(tmp_path):
    text = "data: {corpus: a}\nsearch:\n  space:\n    max_length: {choice: [128, 32]}\n"
    config = load_config([str(write_file(tmp_path / "a.yaml", text))])
    assert list(config.search.space) == ["max_length"]
    assert config.validation_length == 32


@pytest.mark.parametrize("preset", ["greek-gpu", "latin-gpu", "thesis"])
def test_gpu_preset_requires_a_gpu(preset):
    assert load_config([preset, "data.corpus=texts"]).search.gpus_per_worker == 1


def test_multi_worker_trial_rejects_gpu_fraction():
    with pytest.raises(InputError, match="cannot share a GPU"):
        load_config(["search.gpus_per_worker=0.5", "search.workers_per_trial=2"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.trails=3", "unknown key search.trails. Did you mean search.trials?"),
        ("minutes=0", "minutes: input should be greater than 0"),
        ("minutes=soon", "minutes: input should be a valid number"),
        ("search.initial_trials=[{layers: 3}]", "layers is not a setting"),
        ("search.initial_trials=[{batch_size: 0}]", "not a valid batch_size"),
        ("search.initial_trials=[{vocab_size: 500}]", "add 500 to search.space.vocab_size"),
        ("search.space.vocab_size={loguniform: [500, 5000]}", "list up to 8 sizes"),
        ("trials=3", "Did you mean search.trials?"),
        ("search.space.layers=3", "Did you mean search.space.num_hidden_layers?"),
        ("search.space.learning_rate={log: [1, 2]}", "Did you mean search.space.learning_rate.loguniform?"),
        ("search.space.learning_rate={loguniform: [1e-2, 1e-4]}", "rate: the range 0.01 to 0.0001 is reversed"),
        ("search.space.learning_rate={loguniform: [0, 1]}", "must start above 0"),
        ("search.space.learning_rate=[1e-4, 1e-2]", "is ambiguous"),
        ("search.space.batch_size={choice: [0, 8]}", "search.space.batch_size: '0' is not a valid batch_size"),
        ("search.space.batch_size={quniform: [4, 8, 0.5]}", "4.5 is not a valid batch_size"),
        ("search.space.hidden_act={uniform: [0, 1]}", "not a valid hidden_act"),
        ("pretrain.max_position_embeddings=10", "max_position_embeddings=10 is below max_length + 2"),
        ("search.trials=many", "search.trials: input should be a valid integer"),
        ("search.trials=0", "search.trials: input should be greater"),
        ("search=3", "search: input should be"),
        ("search.budget.tokens=null", "no limit is set"),
        ("name=../up", "is not a valid directory name"),
        ("output=ftp://host/runs", "is not a directory"),
        ("output=s3://me:secret@bucket/runs", "credentials and options in the environment"),
        ("output=s3:/bucket/runs", "two slashes"),
        ("data.corpus=[a, b", "data.corpus, line 1"),
        ("data.corpus=[]", "data.corpus"),
        ("data.encoding=rot13", "not a text encoding"),
        ("data.language=other", "the demo's treebank is Greek"),
        ("pretrain.scheduler_factor=0.5", "pretrain.scheduler_patience is unset"),
        ("search.method=grid", "give each setting a choice"),
        ("tagger.space.label={choice: [upos, xpos]}", "not comparable"),
        ("tagger.space.epochs={choice: [1, 2]}", "raise tagger.trials"),
        ("tagger.space.epoch=1", "Did you mean tagger.space.epochs?"),
        ("tagger.space.epochs=0", "tagger.space.epochs: '0' is not a valid epochs"),
        ("no-such-preset", "neither a file nor a preset"),
    ],
)
def test_invalid_override_raises_one_line_error(override, message):
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        load_config([override])
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "contains no settings"),
        ("seed: 1\n", "data.corpus is missing"),
        ("seed: 1\nseed: 2\n", "line 2: seed is set twice"),
        ("data:\n\tcorpus: a\n", "line 2"),
        ("data.corpus: a\n", "nest the parts"),
        ("pretrain: {batch_size: 8}\nsearch: {space: {batch_size: 4}}\n", "under both"),
        ("a: " + "[" * 5000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_invalid_file_raises_input_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_config([str(write_file(tmp_path / "a.yaml", text))])


def test_configuration_page_lists_every_key():
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    sections = {text.partition("\n")[0].strip("`"): text for text in page.split("\n## ")}
    for key in iterate_keys():
        section, *path = (
            key.replace("search.space.vocab_size", "data.vocab_size")
            .replace("search.space.", "pretrain.")
            .replace("tagger.space.", "tagger.")
            .split(".")
        )
        if not path:
            assert section in sections or f"`{section}`" in sections["Top level"]
        else:
            assert f"`{path[-1]}`" in sections["search" if "budget" in path else section], key


@pytest.mark.parametrize("preset", ["auto", "demo", "greek-cpu", "latin-cpu", "greek-gpu", "latin-gpu"])
def test_timed_preset_searches_the_wide_space(preset):
    config = load_config([preset, "data.corpus=a"])
    bounds = {name: dimension.extremes for name, dimension in config.search.space.items()}
    assert config.minutes and all(map(config.is_planned, PLANNED_KEYS)) and bounds.keys() == DEFAULT_SPACE.keys()
    assert (bounds["num_hidden_layers"], bounds["hidden_size"]) == ([2, 12], [96, 768])
    assert (bounds["batch_size"], bounds["learning_rate"]) == ([8, 512], [1e-4, 1e-2])


@pytest.mark.parametrize("override", ["final.budget.tokens=1e6", "search.minutes=1", "minutes=null"])
def test_budget_override_selects_the_presets_manual_settings(override):
    config = load_config(["latin-cpu", "data.corpus=a", override])
    assert config.minutes is None and config.search.space["hidden_size"].choice == [192, 216]
    assert (config.search.trials, config.pretrain.intermediate_size) == (4, 384)


def test_minutes_keeps_a_files_own_space_and_budgets(toy):
    config = load_config([str(toy.config), "minutes=5"])
    assert config.search.space == load_config([str(toy.config)]).search.space and config.data.vocab_size == 500
    assert not config.is_planned("final.budget") and config.is_planned("search.minutes")


def test_preset_file_can_be_copied(tmp_path):
    copy = write_file(tmp_path / "mine.yaml", PRESETS["latin-cpu"].read_text())
    assert load_config([str(copy), "data.corpus=a"]) == load_config(["latin-cpu", "data.corpus=a"])


def test_timed_space_has_a_sequence_for_every_worker():
    config = load_config(["greek-gpu", "data.corpus=a", "final.workers=16"])
    assert config.search.space["batch_size"].extremes == [16, 512]


def test_train_from_an_external_model_has_a_fixed_low_learning_rate():
    config = load_config(["auto", "data.corpus=a", "start_from=someone/model"], is_search=False)
    assert not config.search.space and config.pretrain.learning_rate == 1e-4


def test_more_workers_than_sequences_are_rejected():
    with pytest.raises(InputError, match=r"search\.workers_per_trial=64 exceeds batch_size=16"):
        load_config(["minutes=null", "search.workers_per_trial=64"])
