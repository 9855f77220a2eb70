from stichos.data_prep.readers.document import TaggedSentence
from stichos.trainables.tagging.evaluation import compute_accuracy
from stichos.trainables.tagging.inference import load_tagger, predict_classes
from tests.support.data import generate_sentences


def test_predict_classes_tags_sentence_longer_than_max_length(tagger):
    words, tags = zip(*(pair for sentence in generate_sentences(60, seed=600) for pair in sentence), strict=True)
    predicted = predict_classes(*load_tagger(tagger), [words]).classes
    assert compute_accuracy([TaggedSentence(words, tags)], predicted, "upos") > 0.95
