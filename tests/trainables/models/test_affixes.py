from stichos.trainables.models.affixes import build_paradigm_table

ADJECTIVE, NOUN = ("us", "um", "i", "a", "am", "arum"), ("us", "um", "i")
STEMS = {"bon": ADJECTIVE, "mal": ADJECTIVE, "long": ADJECTIVE, "lup": NOUN, "equ": NOUN, "hort": NOUN}
TOKENS = [f" {stem}{suffix}" for stem, suffixes in STEMS.items() for suffix in suffixes] + ["", " et"]


def test_paradigm_table_shares_features_within_declension():
    treebank_ids = [TOKENS.index(f" {word}") for word in ("bonus", "malus", "lupus", "equus")]
    features = {
        word.strip(): set(row) - {0}
        for word, row in zip(TOKENS, build_paradigm_table(TOKENS, treebank_ids), strict=True)
    }
    assert features["longus"] == features["bonus"] > features["hortus"] == features["lupus"] > features["et"] == set()


def test_paradigm_table_is_empty_without_paradigms():
    assert build_paradigm_table(["a", "", " et"], [0, 2]).tolist() == [[0], [0], [0]]
