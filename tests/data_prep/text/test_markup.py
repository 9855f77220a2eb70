import contextlib
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stichos.data_prep.errors import InputError
from stichos.data_prep.text.markup import MAX_PASSAGE_CHARACTERS, parse_gaps, parse_variations, read_passage


def list_gaps(text, language="grc"):
    return list(parse_gaps(read_passage(text), language).gaps.values())


@pytest.mark.parametrize(
    ("expected", "notation"),
    [
        ("[?]", ["[MASK]", "<mask>", "[mask]", "[---]", "[- - -]", "[— —]", "[.?]", "[?]", "[- ca. ? -]", "[  ]"]),
        ("ἀνθρ[.3.]", ["ἀνθρ[...]", "ἀνθρ[…]", "ἀνθρ[. . .]", "ἀνθρ[.3]", "ἀνθρ[ \u0323 \u0323 \u0323]", "ἀν[θρ...]"]),
        ("ἀνθρ[.3.]", ["[καὶ ἀνθρ...]", "ἀν[θρ... τις]", "ἀν-\r\nθρ[...]"]),
        ("[.4-6.]ος", ["[.4-6.]ος", "[.4–6]ος", "[c.5]ος", "[ca. 5]ος", "[±5]ος", "[-ca.5-]ος", "[c. 4-6]ος"]),
        ("[.2.]θρω[.3.]", ["[..]θρω[...]", "[..]θ-\n[ρ]ω[...]", "[..θρ]-\nω[. . .]"]),
        ("ἀνθ[.2.][.1.]ος", ["ἀνθ..[.]ος"]),
        ("ἀνθρω[.1.]ος", ["ἀνθρ[ω.]ος"]),
        ("ἀνθρω[?]", ["ἀνθρ[ω---]", "[sc. ἀνθρω][MASK]"]),
    ],
)
def test_parse_gaps_accepts_editorial_notations(expected, notation):
    for variant in notation:
        assert list(map(str, list_gaps(f"κ[αὶ] [5] «{variant}», ⟨ὁ⟩ {{δὲ}}."))) == [expected], variant


@pytest.mark.parametrize("notation", ["ἀνθρ[....]", "Ἄνθ̣ρ̣[....]", "ᾱ̓ν[θ]ρ[....]", "[....]ωποϲ"])
def test_gap_matches_word_ignoring_accents(notation):
    for form in ("NFC", "NFD"):
        (gap,) = list_gaps(unicodedata.normalize(form, notation))
        assert [gap.matches_word(word) for word in ("ἄνθρωπος", "ἀνθρώποις", "ἐλέφαντα")] == [True, False, False]


def test_elided_gap_matches_only_elided_words():
    (gap,) = list_gaps("ἀ[MASK]' ἐγώ")
    assert gap.matches_word("ἀλλ’") and not gap.matches_word("ἀλλά")
    assert all(list_gaps(quoted)[0].matches_word("ἀλλά") for quoted in ("‘ἀ[MASK]’", "'οὐκ, [MASK]'"))


def test_adjacent_gaps_groups_consecutive_indices():
    assert parse_gaps("[MASK] [..]s, [MASK] et [MASK]", "la").adjacent_gaps == [[0, 1], [3], [5]]


def test_parse_variations_uses_first_readings_as_context():
    first, second = parse_variations("{et} quod { autem est | est autem } anima{l|}, {id}")
    assert (first.before.split(), first.readings, first.after.split()) == (
        ["et", "quod"],
        ["autem est", "est autem"],
        ["animal,", "id"],
    )
    assert (second.before.split()[-3:], *second[1:]) == (["autem", "est", "anima"], ["l", ""], ", id")
    for notation in ("arma{ uirumque|} cano", "arma {uirumque |}cano", "arma{| uirumque} cano"):
        ((before, readings, after),) = parse_variations(notation)
        assert sorted(" ".join((before + variant + after).split()) for variant in readings) == [
            "arma cano",
            "arma uirumque cano",
        ]
    assert parse_variations("{et|om.} tu")[0].readings == ["et", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("quid [est] ueritas", "no gap"),
        ("quid [.6-4.]", "lower number first"),
        ("quid [.0.]", "1 to 39"),
        ("quid [.999999999.]", "1 to 39"),
        ("quid [.30.]a[.30.]", "one word"),
        ("quid [4-6]as", "gap or a reference"),
        ("{a|b} [MASK]", "stichos compare"),
        ("a" * MAX_PASSAGE_CHARACTERS + " [MASK]", "more than"),
    ],
    ids=lambda value: value[:20],
)
def test_parse_gaps_rejects_invalid_gap(text, message):
    with pytest.raises(InputError, match=message):
        list_gaps(text, "la")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("est {a|b", "do not pair"),
        ("est a|b} {c|d}", "do not pair"),
        ("{a|{b|c}}", "do not pair"),
        ("est {a}", "no readings"),
        ("{a|b} [MASK]", "stichos fill"),
    ],
)
def test_parse_variations_rejects_invalid_readings(text, message):
    with pytest.raises(InputError, match=message):
        parse_variations(text)


@given(st.lists(st.sampled_from([*"[]{}|.…-? \n'ἀς4c±†\u0323\ua66e", "[MASK]", "[..]", "M"]), max_size=25).map("".join))
def test_markup_parsers_raise_only_input_error(text):
    with contextlib.suppress(InputError):
        for gap in list_gaps(text):
            assert gap.matches_word(
                "".join(
                    fragment + "α" * loss[0]
                    for fragment, loss in zip(gap.folded_fragments, [*gap.losses, [0]], strict=True)
                )
                + "’"
            )
    with contextlib.suppress(InputError):
        assert all(len(variation.readings) > 1 for variation in parse_variations(text))
