"""Renders the README of an exported model in the Hugging Face Hub's model card format."""

import re
from typing import Any, NamedTuple

from stichos.dashboards.formatting import create_template_environment

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


class DataCredit(NamedTuple):
    name: str
    use: str
    size: str
    licence: str | None


def render_model_card(kind: str, credits: list[DataCredit], **variables: Any) -> str:
    """Render the template for `kind`, which is `mlm` or `tagger`, with `variables`."""
    environment = create_template_environment(autoescape=False)
    environment.filters["text"] = lambda text: _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(str(text).split()))
    return environment.get_template(f"{kind}_card.md").render(credits=credits, **variables)


def render_tagger_notes(scores: dict[str, Any]) -> str:
    return create_template_environment(autoescape=False).get_template("tagger_notes.md").render(scores=scores)
