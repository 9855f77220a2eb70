"""The MLflow pyfunc loader. Registered models store this module's name, so it must not move."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from stichos.data_prep.errors import InputError, add_text_number_to_errors
from stichos.language_model import LanguageModel
from stichos.tagger import Tagger


class _PyfuncModel:
    def __init__(self, predict_rows: Callable[[list[str]], list[dict[str, Any]]]) -> None:
        self._predict_rows = predict_rows

    def predict(self, model_input: pd.DataFrame, params: None = None) -> pd.DataFrame:
        texts = model_input.iloc[:, 0].tolist()
        try:
            for number, text in enumerate(texts, start=1):
                if not isinstance(text, str):
                    raise InputError(f"text {number} is not a string ({type(text).__name__}). Pass a list of strings.")
            return pd.DataFrame(self._predict_rows(texts), model_input.index)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _tag_texts(tagger: Tagger, texts: list[str]) -> list[dict[str, Any]]:
    return [
        {
            "words": [{key: getattr(word, key) for key in ("form", "upos", "confidence")} for word in words],
            "conllu": conllu,
        }
        for words, conllu in tagger.tag_each(texts)
    ]


def _fill_texts(model: LanguageModel, texts: list[str]) -> list[dict[str, Any]]:
    rows = []
    for index, text in enumerate(texts):
        with add_text_number_to_errors(index):
            predictions = model.fill(text)
        rows.append({"guesses": [{key: entry[key] for key in ("gap", "text", "log_prob")} for entry in predictions]})
    return rows


def _load_pyfunc(data_path: str) -> _PyfuncModel:
    directory = Path(data_path)
    if directory.name == "tagger":
        return _PyfuncModel(partial(_tag_texts, Tagger(directory)))
    return _PyfuncModel(partial(_fill_texts, LanguageModel(directory)))
