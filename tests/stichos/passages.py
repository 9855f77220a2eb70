"""Toy passages and result accessors for the tests of `LanguageModel`."""

from tests.support.data import format_as_text, generate_sentences

LONG_SENTENCES = [sentence for sentence in generate_sentences(60, seed=900) if len(sentence) > 5]
WORDS = [word for word, _ in LONG_SENTENCES[0]]
SENTENCE = format_as_text(LONG_SENTENCES[:1])


def replace_word(index, replacement, words=WORDS):
    return " ".join([*words[:index], replacement, *words[index + 1 :]]) + "."


def get_texts(results):
    return [result["text"] for result in results]


def get_word_log_prob(model, sentence, index, whole_word=False):
    return next(model.score(sentence, whole_word))["words"][index]["log_prob"]
