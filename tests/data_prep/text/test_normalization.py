import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stichos.data_prep.text.normalization import build_normalizer, normalize_forms, normalize_words

GREEK = {
    "λόγος": ["λ\u1f79γος", unicodedata.normalize("NFD", "λόγος"), "λόγοϲ", "λόγοσ", "λό\u00adγος", "\ufeffλόγος"],
    "δ’": ["δ'", "δʼ", "δ᾽", "δ᾿", "δ\u0313"],
    "παρ’": ["παῤ"],
    "δι’": ["δἰ"],
    "σ’": ["σ'", "σ\u0313"],
    "εἰ οὐ κἀγώ": ["εἰ οὐ κἀγώ"],
    "Ἀχιλλεύς": ["\u0313Αχιλλεύς", "᾿Αχιλλεύς"],
    "Ἕλλην": ["\u0314\u0301Ελλην", "῞Ελλην"],
    "ΐ": ["ι\u0301\u0308"],
    "σῶμα": ["ϲῶμα"],
    "τί\u00b7": ["τί\u0387", "τί:"],
    "τί;": ["τί\u037e"],
    "καὶ": ["⟨καὶ⟩", "\u2329καὶ\u232a", "<καὶ>", "†καὶ†", "κ[αὶ]", "κα\u0323ὶ"],
    "ἄνθρωπος": ["ἄν-\nθρωπος", "ἄν- \r\n  θρωπος"],
}
LATIN = {"uel": ["vel"], "iam": ["jam"], "femina": ["fēmina"], "caelum": ["cælum"], "Vrbs": ["Urbs"]}


@pytest.mark.parametrize(
    ("language", "spelling", "normalized"),
    [
        (language, spelling, normalized)
        for language, table in (("grc", GREEK), ("la", LATIN))
        for normalized, spellings in table.items()
        for spelling in spellings
    ],
)
def test_normalizer_merges_spelling_variants(language, spelling, normalized):
    assert build_normalizer(language).normalize_str(spelling) == unicodedata.normalize("NFC", normalized)


def test_normalizer_keeps_accents_and_case_by_default():
    assert build_normalizer("grc").normalize_str("Ἡ ἥ ἤ ἦ") == "Ἡ ἥ ἤ ἦ"
    folding_normalizer = build_normalizer("grc", lowercase=True, strip_accents=True)
    assert folding_normalizer.normalize_str("Ἡ ἥ ΛΟΓΟΣ δ\u0313") == "η η λογος δ’"


def test_normalizer_only_composes_other_languages():
    assert build_normalizer("other").normalize_str("[Vive] l'e\u0301te\u0301: j") == "[Vive] l'été: j"


@given(
    st.lists(st.text("αἀἍιΐρδσςϲΣΑ\u0313'᾿[]†:,vVjUæē", min_size=1, max_size=6), max_size=5),
    st.sampled_from(["grc", "la", "other"]),
    st.booleans(),
)
def test_normalizer_is_idempotent_and_word_local(words, language, folded):
    normalizer = build_normalizer(language, lowercase=folded, strip_accents=folded)
    normalized = normalizer.normalize_str(" ".join(words))
    assert normalizer.normalize_str(normalized) == normalized
    assert " ".join(normalize_words(normalizer, words)) == normalized
    assert " ".join(normalize_forms(pa.array(words, pa.string()), normalizer, language).to_pylist()) == normalized


@pytest.mark.parametrize("lowercase", [False, True])
def test_normalize_forms_fast_path_matches_normalizer(lowercase):
    normalizer = build_normalizer("grc", lowercase=lowercase)
    letters = [chr(code) for code in (*range(0x370, 0x400), *range(0x1F00, 0x2000))]
    templates = ["{}", "{}α", "α{}", "δ{}", "δι{}", "δ{}α", "σ{}", "{}σ", "{}Α", "α{}’", "δ{}’", "{}·", "δ{},"]
    words = [template.format(letter) for template in templates for letter in letters]
    assert normalize_forms(pa.array(words), normalizer, "grc").to_pylist() == normalize_words(normalizer, words)
