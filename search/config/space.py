"""The search space: a range or a list of values for any setting of a training loop."""

import math
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from stichos.data_prep.config import MAX_VOCAB_SIZE, MIN_VOCAB_SIZE, ConfigSection
from stichos.trainables.config import PretrainConfig, TaggerConfig

MAX_GRID_SIZE = 10_000
_MAX_STEP_COUNT = 10**9
_SHORT_NAMES = {
    "num_hidden_layers": "layers",
    "num_attention_heads": "heads",
    "hidden_size": "hidden",
    "batch_size": "batch",
    "learning_rate": "rate",
    "weight_decay": "decay",
    "vocab_size": "vocabulary",
}


class TrialConfig(PretrainConfig):
    """The settings that `search.space` can contain."""

    vocab_size: int | None = Field(None, ge=MIN_VOCAB_SIZE, le=MAX_VOCAB_SIZE, description="As `data.vocab_size`.")


ConfigClass = type[PretrainConfig] | type[TaggerConfig]
Params = dict[str, Any]


class Dimension(ConfigSection):
    """Exactly one field is set. A range includes both bounds."""

    choice: list[Any] | None = Field(None, min_length=1)
    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    quniform: tuple[float, float, float] | None = None
    """Low, high and step. The values are low, low + step, and so on."""

    @model_validator(mode="before")
    @classmethod
    def _wrap_scalar(cls, value: object) -> object:
        if isinstance(value, list):
            raise ValueError(
                f"the list {value!r:.40} is ambiguous; write {{choice: [...]}} or {{uniform: [low, high]}}"
            )
        return value if isinstance(value, dict | Dimension) else {"choice": [value]}

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("set exactly one of choice, uniform, loguniform and quniform")
        if not self.choice:
            low, high = self.extremes
            if low > high:
                raise ValueError(f"the range {low:g} to {high:g} is reversed; put the lower bound first")
            if low == high:
                raise ValueError(f"both bounds are {low:g}; replace the range with that value")
            if self.loguniform and low <= 0:
                raise ValueError(f"a loguniform range must start above 0, not at {low:g}")
            if self.quniform and not (high - low) / _MAX_STEP_COUNT < (step := self.quniform[2]) <= high - low:
                raise ValueError(f"the step must be above 0 and at most {high - low:g}, not {step:g}")
        return self

    @property
    def extremes(self) -> list[Any]:
        """The bounds of a range, or all values of a choice."""
        return self.choice or list((self.uniform or self.loguniform or self.quniform or ())[:2])

    @property
    def value_count(self) -> float:
        if self.quniform:
            low, high, step = self.quniform
            return math.floor((high - low) / step + 1e-9) + 1
        return len(self.choice) if self.choice else math.inf

    def list_values(self, setting: str, count: int) -> list[Any]:
        """Return all values of a choice, or up to `count` evenly spaced values of a range of a TrialConfig setting."""
        if self.choice:
            return self.choice
        low, high = (0, self.value_count - 1) if self.quniform else self.extremes
        fractions = [index / (count - 1) for index in range(count)]
        samples = [low * (high / low) ** part if self.loguniform else low + (high - low) * part for part in fractions]
        samples = [
            round(sample) if self.quniform else min(max(float(f"{sample:.3g}"), low), high) for sample in samples
        ]
        return list(dict.fromkeys(self.decode_sample(TrialConfig, setting, sample) for sample in samples))

    def __contains__(self, value: Any) -> bool:
        if self.choice:
            return value in self.choice
        low, high = self.extremes
        return value is not None and low <= value <= high

    def coerce_values(self, config_class: ConfigClass, setting: str) -> "Dimension":
        """Return the dimension with choices of the setting's type. Raises ValueError for an invalid value."""
        if self.choice:
            return Dimension(choice=[coerce_value(config_class, setting, value) for value in self.choice])
        for value in self.extremes:
            coerce_value(config_class, setting, value)
        if self.quniform:
            coerce_value(config_class, setting, self.quniform[0] + self.quniform[2])
        return self

    def to_hyperopt(self, setting: str) -> Any:
        """Return the expression that HyperOpt samples. `decode_sample` converts its samples."""
        from hyperopt import hp

        if self.quniform:
            # On the values themselves, hp.quniform halves the bounds' probability and rounds off the user's grid.
            return hp.quniform(setting, -0.499, self.value_count - 1 + 0.499, 1)
        if self.loguniform:
            return hp.loguniform(setting, *map(math.log, self.loguniform))
        return hp.uniform(setting, *self.uniform) if self.uniform else hp.choice(setting, self.choice)

    def decode_sample(self, config_class: ConfigClass, setting: str, sample: Any) -> Any:
        if self.choice:
            return sample
        value = float(f"{self.quniform[0] + sample * self.quniform[2]:.12g}") if self.quniform else float(sample)
        is_integer = isinstance(coerce_value(config_class, setting, self.extremes[0]), int)
        return round(value) if is_integer else value

    def encode_value(self, value: Any) -> float:
        """Return the nearest HyperOpt sample. `value` may have been rounded, or resolved from None."""
        if not self.choice:
            low, high = self.extremes
            value = min(max(value, low), high)
            return round((value - low) / self.quniform[2]) if self.quniform else value
        for candidate in (value, None):
            if candidate in self.choice:
                return self.choice.index(candidate)
        distances = [abs(other - value) if isinstance(other, int | float) else math.inf for other in self.choice]
        return distances.index(min(distances))


Space = dict[str, Dimension]


def count_grid_points(space: Space) -> float:
    return math.prod(dimension.value_count for dimension in space.values())


def get_grid_point(space: Space, index: int, config_class: ConfigClass = TrialConfig) -> Params:
    """Dimensions are sorted by name, so reordering the config file does not change a resumed grid."""
    point = {}
    for setting, dimension in sorted(space.items(), reverse=True):
        index, step = divmod(index, int(dimension.value_count))
        sample = dimension.choice[step] if dimension.choice else step
        point[setting] = dimension.decode_sample(config_class, setting, sample)
    return point


def validate_space(space: Space, config_class: ConfigClass, key: str) -> None:
    """Validate `space`, and coerce its choices in place. `key` names it in errors."""
    for setting, dimension in space.items():
        try:
            space[setting] = dimension.coerce_values(config_class, setting)
        except ValueError as error:
            raise ValueError(f"{key}.{setting}: {error}") from None


def coerce_value(config_class: ConfigClass, setting: str, value: object) -> Any:
    try:
        return getattr(config_class.model_validate({setting: value}), setting)
    except ValidationError as error:
        raise ValueError(f"{value!r:.40} is not a valid {setting}: {error.errors()[0]['msg'].lower()}") from None


def get_short_name(setting: str) -> str:
    return _SHORT_NAMES.get(setting, setting)


def format_params(params: Params, settings: list[str]) -> dict[str, str]:
    """Return the rounded values of `settings`, keyed by short name."""
    values = {get_short_name(setting): params[setting] for setting in settings}
    return {name: f"{value:.2g}" if isinstance(value, float) else str(value) for name, value in values.items()}
