"""Hyperparameter search for RoBERTa on a small corpus, with a tagger and philology tools for the trained model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stichos.conllu_writer import TaggedWord
    from stichos.data_prep.errors import InputError
    from stichos.language_model import LanguageModel
    from stichos.searches import SearchResult, load_search, run_search
    from stichos.tagger import Tagger

__all__ = ["InputError", "LanguageModel", "SearchResult", "TaggedWord", "Tagger", "load_search", "run_search"]

# Imported on first use, because `stichos --help` and every Ray worker import this package.
_MODULE_BY_NAME = {
    "InputError": "stichos.data_prep.errors",
    "LanguageModel": "stichos.language_model",
    "SearchResult": "stichos.searches",
    "TaggedWord": "stichos.conllu_writer",
    "Tagger": "stichos.tagger",
    "load_search": "stichos.searches",
    "run_search": "stichos.searches",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
