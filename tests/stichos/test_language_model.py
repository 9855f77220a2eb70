import io

from stichos import LanguageModel
from tests.stichos.passages import LONG_SENTENCES, replace_word
from tests.support.data import format_as_text, write_file


def test_external_model_detects_language_from_input(bert, tmp_path):
    model = LanguageModel(bert)
    # Only the Greek sentence splitter ends a sentence at a middle dot.
    file = write_file(tmp_path / "a.txt", format_as_text(LONG_SENTENCES[:3]).replace(".", "·"))
    assert len(list(model.score(file))) == len(list(model.score(io.BytesIO(file.read_bytes())))) == 3
    evaluation = model.author(file)["evaluation"]
    result = evaluation["without_filter"]
    assert (result["sentences"], result["trained_on"], evaluation["is_training_text_known"]) == (3, None, False)
    assert model.fill(replace_word(1, "[MASK]"))[0]["frequency"] is None
