import shutil

import pytest
from transformers import AutoModel

from stichos import InputError, LanguageModel
from stichos.trainables.models.source import ModelSource


def test_model_rejects_unsupported_script(model_directory):
    model = LanguageModel(model_directory)
    for method, text in ((model.fill, "quid [MASK]?"), (model.compare, "{et|at} tu"), (model.score, "et tu")):
        with pytest.raises(InputError, match=r"(Greek|Latin) letters"):
            method(text)
    assert model.fill("ὁ [MASK]")


def test_loading_rejects_model_without_mlm_head(tagger, bert, tmp_path):
    with pytest.raises(InputError, match="is a tagger"):
        LanguageModel(tagger)
    AutoModel.from_pretrained(bert).save_pretrained(shutil.copytree(bert, tmp_path / "headless"))
    with pytest.raises(InputError, match="lacks weights"):
        LanguageModel(tmp_path / "headless")


def test_model_trained_as_other_accepts_a_language_code(mlm, tmp_path):
    source = ModelSource.from_address(mlm)
    source.export_checkpoint("other", tmp_path / "other")
    assert LanguageModel(tmp_path / "other", "ell").language == "el"
    ModelSource.from_address(tmp_path / "other").export_checkpoint("el", tmp_path / "el")
    model = LanguageModel(tmp_path / "el")
    assert model.language == "el" and model.fill("ὁ [MASK]")
    for name, code, message in [("other", "lat", "other, not la"), ("el", "got", "el, not got"), ("el", "x", "ISO")]:
        with pytest.raises(InputError, match=message):
            LanguageModel(tmp_path / name, code)
