import pytest

from stichos.data_prep.config import DataConfig
from stichos.data_prep.corpus.loading import read_sentences
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.errors import InputError
from stichos.data_prep.languages import are_languages_compatible, parse_language
from stichos.data_prep.text.segmentation import split_sentences
from stichos.search.config.loader import load_config
from tests.support.data import format_as_tei, write_file


def test_codes_are_normalized_to_the_shortest_form():
    expected = {"lat": "la", "LA": "la", "ger": "de", "deu": "de", "ell": "el", "nor": "no"}
    expected |= {code: code for code in ("grc", "other", "got", "en", "sla", "him", "qaa")}
    assert {code: parse_language(code) for code in expected} == expected


@pytest.mark.parametrize(
    ("code", "remedy"), [("zz", "such as grc"), ("Latin", "the code of Latin is la"), ("", "such as"), (3, "such as")]
)
def test_unknown_code_is_rejected(code, remedy):
    with pytest.raises(InputError, match=f"^language: {code!r} is not an ISO 639 language code; .*{remedy}"):
        parse_language(code)


def test_config_normalizes_and_validates_language(toy):
    def compute_fingerprint(code):
        config = load_config([str(toy.config), "data.treebank=null", f"data.language={code}"])
        return DataInputs.from_config(config.data).compute_fingerprint()

    assert compute_fingerprint("lat") == compute_fingerprint("la") != compute_fingerprint("no")
    with pytest.raises(InputError, match=r"^data\.language: 'xx' is not an ISO 639"):
        compute_fingerprint("xx")


@pytest.mark.parametrize("code", ["got", "el"])
def test_codes_without_own_rules_use_other_rules(code, tmp_path):
    text = "Jah qaþ [du] im 12 waur-\nda; λόγος: ist。 Cn. l'homme væ?"
    write_file(tmp_path / "a.txt", text)
    write_file(tmp_path / "b.xml", format_as_tei('Sa <foreign xml:lang="en">word</foreign> ist.'))
    actual, expected = (
        list(read_sentences(DataConfig(corpus=[str(tmp_path)], language=language), [])) for language in (code, "other")
    )
    assert actual == expected != []
    assert list(split_sentences(text, code)) == list(split_sentences(text, "other"))


def test_other_is_compatible_only_with_codes_that_share_its_rules():
    pairs = [("other", "got"), ("got", "other"), ("la", "la"), ("other", "la"), ("grc", "other"), ("got", "cop")]
    assert [pair for pair in pairs if are_languages_compatible(*pair)] == pairs[:3]
