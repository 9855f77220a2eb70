from stichos.data_prep.dataset.training_index import TrainingIndex
from tests.stichos.passages import LONG_SENTENCES
from tests.support.data import format_as_text


def test_cloze_shuffles_answer_among_attested_words(language_model, recorded_mlm):
    text = format_as_text(LONG_SENTENCES).replace("ς", "ϲ")
    exercises, same_seed, other_seed = (language_model.cloze(text, count=6, choices=5, seed=seed) for seed in (0, 0, 1))
    assert exercises == same_seed != other_seed
    attested = set(TrainingIndex(recorded_mlm).word_counts["word"].to_pylist())
    for exercise in exercises:
        assert exercise["text"].replace("_____", exercise["answer"].replace("ς", "ϲ")) == exercise["original"]
        assert exercise["answer"] in exercise["choices"]
        assert len(attested & set(exercise["choices"])) == 5
    offsets = [text.index(exercise["original"]) for exercise in exercises]
    assert len(offsets) == 6 and offsets == sorted(offsets)
    assert len({exercise["choices"].index(exercise["answer"]) for exercise in exercises}) > 1
