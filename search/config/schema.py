"""The config of a search."""

import math
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, PrivateAttr, model_validator

from stichos.data_prep.config import ConfigSection, DataConfig
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import Location, parse_location
from stichos.search.config.space import (
    MAX_GRID_SIZE,
    Dimension,
    TrialConfig,
    coerce_value,
    count_grid_points,
    validate_space,
)
from stichos.trainables.config import ARCHITECTURE_KEYS, POSITION_OFFSET, Budget, PretrainConfig, TaggerConfig

Settings = dict[str, Any]

DEFAULT_SPACE = {
    "num_hidden_layers": {"quniform": [2, 4, 1]},
    "num_attention_heads": {"choice": [4, 6]},
    "hidden_size": {"quniform": [128, 256, 32]},
    "batch_size": {"choice": [32, 48]},
    "learning_rate": {"loguniform": [7e-4, 2e-3]},
    "weight_decay": {"loguniform": [1e-3, 1e-1]},
}
# With `minutes`, the plan chooses each of these that is unset.
PLANNED_KEYS = (
    "pretrain.hidden_dropout_prob",
    "search.trials",
    "search.minutes",
    "search.budget",
    "search.cpus_per_worker",
    "final.budget",
)
# Each one has its own tokenizer and shards.
_MAX_VOCAB_SIZE_COUNT = 8
_FIXED_KEYS = (*ARCHITECTURE_KEYS, "vocab_size")


def _parse_output(value: object) -> Location:
    if not isinstance(value, str | Location):
        raise ValueError(f"{value!r:.40} is not a directory, s3://BUCKET/PATH or gs://BUCKET/PATH")
    try:
        return parse_location(value)
    except InputError as error:
        raise ValueError(str(error).removesuffix(".")) from None


Output = Annotated[Location, PlainValidator(_parse_output), PlainSerializer(str, return_type=str)]


class SearchConfig(ConfigSection):
    method: Literal["tpe", "grid", "none"] = Field("tpe", description="`grid` tries all combinations, `none` one.")
    objective: Literal["val_loss", "word_loss", "tagger_accuracy"] = Field("val_loss", description="Picks the winner.")
    initial_trials: list[Settings] = Field([], max_length=1000, description="Settings to try first.")
    warm_start: str | None = Field(None, min_length=1, description="The directory of a search to reuse trials from.")
    trials: int = Field(8, ge=1, description="The number of trials. A grid search sets it to the grid size.")
    minutes: float | None = Field(None, gt=0, description="The time limit of the trial stage.")
    budget: Budget = Field(Budget(tokens=1_000_000), description="The budget of one trial.")
    prune_after: float = Field(0.25, gt=0, le=1, description="The fraction of the budget before pruning starts.")
    workers_per_trial: int = Field(1, ge=1, description="Above 1, each trial runs under Ray Train.")
    cpus_per_worker: int = Field(1, ge=1, description="The cores and threads of one worker.")
    gpus_per_worker: float | None = Field(None, ge=0, le=1, description="Unset: 1, or a fraction for small trials.")
    concurrent_trials: int | None = Field(None, ge=1, description="1 is serial. Unset: up to a third of the trials.")
    space: dict[str, Dimension] = Field(description="A range or choice for any `pretrain` setting.")


class FinalConfig(ConfigSection):
    budget: Budget = Field(Budget(epochs=20, minutes=9), description="The budget of the final training.")
    workers: int | None = Field(None, ge=1, description="Unset: all that fit on one node, with 4+ sequences each.")
    author_share: float = Field(0.5, ge=0, le=1, description="The last fraction, which trains on `data.author` only.")


class TaggerSearchConfig(TaggerConfig):
    trials: int = Field(1, ge=1, description="The number of taggers. The first uses the configured settings.")
    space: dict[str, Dimension] = Field({}, description="The space of the others. Unset: learning rate and dropout.")


class FinetuneConfig(ConfigSection):
    """The keys that `stichos finetune` accepts."""

    seed: int = Field(0, ge=0, lt=2**31, description="Seeds HyperOpt, the weights, the data order and the masks.")
    tagger: TaggerSearchConfig = TaggerSearchConfig()

    @model_validator(mode="after")
    def _validate_tagger_space(self) -> Self:
        validate_space(self.tagger.space, TaggerConfig, "tagger.space")
        if "label" in self.tagger.space:
            raise ValueError("tagger.space.label: scores for different labels are not comparable; set tagger.label")
        if self.tagger.space and self.tagger.trials == 1:
            raise ValueError("tagger.space has no effect with tagger.trials=1; raise tagger.trials")
        return self


@dataclass(frozen=True)
class UserOverrides:
    """The settings from the user's file and command line, without those of the preset and the defaults."""

    layers: tuple[Settings, ...] = field(default=(), compare=False)
    native_base: Settings = field(default_factory=dict, compare=False)
    """The preset and the defaults that apply instead if `start_from` is a model that Stichos pretrained."""


class Config(FinetuneConfig):
    name: str | None = Field(None, pattern=r"^\w[\w .+-]*$", max_length=100, description="Unset: a timestamp.")
    output: Output = Field(Path("runs"), description="The directory or bucket for searches and the data cache.")
    minutes: float | None = Field(None, gt=0, le=1e6, description="The time for the whole job. Unset: the budgets.")
    start_from: str | None = Field(None, min_length=1, description="A model to continue pretraining. Unset: none.")
    data: DataConfig
    pretrain: PretrainConfig = PretrainConfig()
    search: SearchConfig
    final: FinalConfig = FinalConfig()
    _overrides: UserOverrides = PrivateAttr(UserOverrides())

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        search = self.search
        validate_space(search.space, TrialConfig, "search.space")
        self._validate_vocab_sizes()
        self._validate_initial_trials()
        if search.objective == "tagger_accuracy" and not self.data.treebank:
            raise ValueError("search.objective=tagger_accuracy needs a dev set; set data.treebank")
        if search.method == "grid" and (size := count_grid_points(search.space)) > MAX_GRID_SIZE:
            raise ValueError(
                f"search.space has {size:,} combinations, and search.method=grid allows {MAX_GRID_SIZE:,}; "
                "give each setting a choice"
            )
        if self.start_from and (fixed := [setting for setting in _FIXED_KEYS if setting in search.space]):
            raise ValueError(f"search.space.{fixed[0]} is fixed by start_from={self.start_from}; remove it")
        if self.start_from and (self.data.lowercase or self.data.strip_accents):
            raise ValueError(
                f"start_from={self.start_from} has its own tokenizer; unset data.lowercase and data.strip_accents"
            )

        batch_size = min(self._list_extremes("batch_size"))
        for key, worker_count in self.worker_counts.items():
            if worker_count > batch_size:
                raise ValueError(f"{key}={worker_count} exceeds batch_size={batch_size:g}; use fewer workers")
        if 0 < (search.gpus_per_worker or 0) < 1 and search.workers_per_trial > 1:
            raise ValueError(
                f"search.gpus_per_worker={search.gpus_per_worker:g}: the workers of one trial cannot share a GPU; "
                "set it to 1"
            )
        required = max(self._list_extremes("max_length")) + POSITION_OFFSET
        for size in self._list_extremes("max_position_embeddings"):
            if size and size < required:
                raise ValueError(f"max_position_embeddings={size:g} is below max_length + 2; set it to {required:g}")
        has_custom_factor = self._list_extremes("scheduler_factor") != [PretrainConfig().scheduler_factor]
        if has_custom_factor and self._list_extremes("scheduler_patience") == [None]:
            raise ValueError("scheduler_factor has no effect while pretrain.scheduler_patience is unset; set both")
        return self

    def _validate_vocab_sizes(self) -> None:
        if (dimension := self.search.space.get("vocab_size")) and (
            dimension.value_count > _MAX_VOCAB_SIZE_COUNT or None in dimension.extremes
        ):
            raise ValueError(
                f"search.space.vocab_size needs a tokenizer for each value; list up to {_MAX_VOCAB_SIZE_COUNT} sizes, "
                "as in {choice: [4096, 16000]}"
            )

    def _validate_initial_trials(self) -> None:
        """Coerces the values in place."""
        for trial in self.search.initial_trials:
            for setting, value in trial.items():
                if setting not in TrialConfig.model_fields or (self.start_from and setting in _FIXED_KEYS):
                    raise ValueError(f"search.initial_trials: {setting} is not a setting that trials can vary here")
                try:
                    trial[setting] = coerce_value(TrialConfig, setting, value)
                except ValueError as error:
                    raise ValueError(f"search.initial_trials: {error}") from None
            if "vocab_size" in trial and trial["vocab_size"] not in self.searched_vocab_sizes:
                raise ValueError(f"search.initial_trials: add {trial['vocab_size']} to search.space.vocab_size")

    def _list_extremes(self, setting: str) -> list[Any]:
        dimension = self.search.space.get(setting)
        values = dimension.extremes if dimension else [getattr(self.pretrain, setting)]
        return [*values, *(trial[setting] for trial in self.search.initial_trials if setting in trial)]

    def is_planned(self, key: str) -> bool:
        """Whether the plan chooses `key`, which is one of PLANNED_KEYS."""
        section, name = key.split(".")
        is_set = name in getattr(self, section).model_fields_set or name in self.search.space
        return self.minutes is not None and not is_set

    @property
    def searched_vocab_sizes(self) -> list[int]:
        dimension = self.search.space.get("vocab_size")
        return dimension.list_values("vocab_size", _MAX_VOCAB_SIZE_COUNT) if dimension else []

    @property
    def compares_word_loss(self) -> bool:
        return self.search.objective == "word_loss" or "vocab_size" in self.search.space

    @property
    def worker_counts(self) -> dict[str, int]:
        return {"search.workers_per_trial": self.search.workers_per_trial, "final.workers": self.final.workers or 1}

    @property
    def validation_length(self) -> int:
        """The sequence length that every trial's model supports."""
        return int(min(self._list_extremes("max_length")))

    @property
    def max_activation_size(self) -> float:
        """Layers × hidden size × tokens per batch, at the maximum of the search space."""
        factors = "num_hidden_layers", "hidden_size", "batch_size", "max_length"
        return math.prod(max(self._list_extremes(setting)) for setting in factors)

    def apply_architecture(self, model_config: Settings) -> "Config":
        """Return a copy with the architecture in `model_config`, which is the config.json of `start_from`."""
        fixed = {setting: model_config[setting] for setting in ARCHITECTURE_KEYS}
        for setting in self.pretrain.model_fields_set & fixed.keys():
            if (value := getattr(self.pretrain, setting)) not in (None, fixed[setting]):
                raise InputError(f"pretrain.{setting}={value}, but {self.start_from} has {fixed[setting]}. Unset it.")
        length, limit = max(self._list_extremes("max_length")), fixed["max_position_embeddings"] - POSITION_OFFSET
        if length > limit:
            raise InputError(
                f"max_length={length:g}, but {self.start_from} supports at most {limit} tokens. "
                f"Set pretrain.max_length={limit}."
            )
        return self.model_copy(update={"pretrain": self.pretrain.model_copy(update=fixed)})

    def build_trial_config(self, params: Settings) -> PretrainConfig:
        settings = self.pretrain.model_dump() | params
        settings.pop("vocab_size", None)
        return PretrainConfig.model_validate(settings).resolve_defaults()

    def resolve_params(self, point: Settings) -> Settings:
        """Return all the settings of a trial at `point`, which is in the search space."""
        return self.build_trial_config(point).model_dump() | {key: point[key] for key in point.keys() & {"vocab_size"}}

    def to_stored_dict(self) -> Settings:
        """Return the content of config.yaml. Without `name` and the planned keys, it starts a new search."""
        stored = self.model_dump(mode="json", exclude={"name": True, "pretrain": set(self.search.space)})
        for section, space in (("search", self.search.space), ("tagger", self.tagger.space)):
            stored[section]["space"] = {
                setting: dimension.model_dump(mode="json", exclude_none=True) for setting, dimension in space.items()
            }
        for section, name in (key.split(".") for key in PLANNED_KEYS if self.is_planned(key)):
            del stored[section][name]
        stored["tagger"] = stored.pop("tagger")  # List the sections in stage order.
        return stored


def unflatten_dict(flat: Settings) -> Settings:
    nested: Settings = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        reduce(lambda section, part: section.setdefault(part, {}), sections, nested)[name] = value
    return nested


def flatten_dict(nested: Settings, prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in nested.items():
        flat |= flatten_dict(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
