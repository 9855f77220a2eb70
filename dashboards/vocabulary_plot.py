"""Cook's figure 2: the counts of an author's rarest words, the fitted curve, and its forecast of unseen words."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

PLOT_FORMATS = ("png", "svg", "pdf")
# Stored in the file's metadata, so that a later run overwrites only its own plots.
PLOT_SIGNATURE = "Stichos word curve"

_ORANGE, _BLUE = "#D55E00", "#0072B2"


def render_vocabulary_plot(vocabulary: dict[str, Any], file_format: str) -> bytes:
    """`vocabulary` is the section of that name in the result of `stichos author`."""
    counts, curve = [row["words"] for row in reversed(vocabulary["frequencies"])], vocabulary["curve"]
    positions, unseen_position = np.arange(1, len(counts) + 1), len(counts) + 1
    figure = Figure((7, 4.2), dpi=150, layout="constrained")
    axes = figure.subplots()
    axes.plot(positions, counts, "o", color=_BLUE, label="counted", zorder=3)
    if curve:
        x, forecast = np.linspace(1, unseen_position, 200), curve["unseen_words"]
        axes.plot(x, curve["c0"] + curve["c"] * x ** curve["m"], color="grey", label="fitted curve")
        axes.plot(unseen_position, forecast, "D", color=_ORANGE, label=f"forecast: {forecast:,} unseen")
    axes.set_xticks([*positions, unseen_position], [*map(str, reversed(positions)), "never"])
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(xlabel="times that a word occurs", ylabel="different words", ylim=(0, None))
    axes.set_title(f"The rarest words among {vocabulary['words']:,}", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(buffer := io.BytesIO(), format=file_format, metadata={"Creator": PLOT_SIGNATURE})
    return buffer.getvalue()
