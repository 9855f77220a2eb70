import shutil

from huggingface_hub import ModelCard

from stichos.data_prep.treebanks.loading import load_treebank
from stichos.search.layout import SearchLayout
from stichos.search.results.model_cards import write_standalone_card
from stichos.search.state.search_directory import SearchDirectory
from tests.support.searches import read_summary, read_trials


def test_exports_have_cards_without_paths(stored_search, toy):
    summary = read_summary(stored_search.directory)
    mlm, tagger = (ModelCard.load(stored_search.directory / name / "README.md") for name in ("mlm", "tagger"))
    assert (mlm.data.language, mlm.data.pipeline_tag) == ("grc", "fill-mask")
    assert tagger.data.pipeline_tag == "token-classification"
    best = min(read_trials(stored_search.directory), key=lambda trial: trial["val_loss"])
    for expected in (f"{summary['best']['val_loss']:.3f}", f"| learning_rate | {best['learning_rate']} |", "| texts |"):
        assert expected in mlm.text
    for expected in (
        f"{summary['tagger']['accuracy']:.2%}",
        "| texts |",
        "| treebank |",
        "Not known",
        "| epochs | 4 |",
    ):
        assert expected in tagger.text
    assert str(toy.texts.parent) not in mlm.text + tagger.text


def test_card_names_parent_directory_only_for_a_search(stored_search, toy, tmp_path):
    directory = shutil.copytree(stored_search.directory, tmp_path / "first")
    tagger = SearchDirectory(SearchLayout(directory)).journal.records["tagger"]
    treebank, card = load_treebank([str(toy.treebank)], "grc"), directory / "tagger" / "README.md"
    for start_from, expected in ((directory / "mlm", "first/mlm"), (tmp_path / "mlm", "mlm"), ("a/model", "a/model")):
        card.unlink()
        for name in (start_from, "ignored/because-the-card-exists"):
            write_standalone_card(card.parent, tagger, ["tb"], treebank, "grc", str(name), 0)
        assert f"from the model {expected}," in card.read_text()
