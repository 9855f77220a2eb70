import pytest
import yaml

from stichos.dashboards.model_card import DataCredit, render_model_card
from stichos.data_prep.readers.sources import find_licence
from tests.support.data import write_file


def test_card_lists_licences_and_escapes_names(tmp_path):
    readme = "License: ask\n=== Machine-readable metadata ===\r\nGenre: a\r\nLicense: CC BY 4.0\r\n"
    write_file(tmp_path / "README.md", readme)
    assert find_licence(str(tmp_path)) == "CC BY 4.0"
    assert find_licence(str(tmp_path / "README.md")) is find_licence("texts/*.txt") is None
    assert "CC BY-NC-SA 3.0" in find_licence("grc_proiel")
    variables = {"name": "a", "language": "other", "start": None, "settings": {}, "has_learned": True}
    model_config = {"num_hidden_layers": 1, "hidden_size": 8, "vocab_size": 9}
    credit = DataCredit("<b>a|\nb*_c_d", "Pretraining", "1 word", find_licence("sblgnt"))
    card = render_model_card("mlm", [credit], model_config=model_config, loss=1, unigram_loss=2, **variables)
    assert "| \\<b\\>a\\| b\\*\\_c_d | Pretraining |" in card and "CC BY-SA 3.0" in card and "Fill in" not in card


@pytest.mark.parametrize("language", ["got", "no"])
def test_card_records_language_code(language):
    variables = {"name": "a", "language": language, "start": None, "settings": {}, "has_learned": True}
    model_config = {"num_hidden_layers": 1, "hidden_size": 8, "vocab_size": 9}
    card = render_model_card("mlm", [], model_config=model_config, loss=1, unigram_loss=2, **variables)
    assert yaml.safe_load(card.split("---")[1])["language"] == language
    assert f" for the language {language}\n" in card
