"""Synthetic corpora and treebanks, and file helpers."""

import random
import re

from stichos.data_prep.config import DataConfig
from stichos.data_prep.corpus.loading import read_sentences
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs

_LETTERS = ["βγδκλμνπρτ", "αεηιου"]


def _generate_stems(count, seed):
    rng = random.Random(seed)
    return ["".join(rng.choice(_LETTERS[index % 2]) for index in range(5)) for _ in range(count)]


def generate_sentences(count, seed):
    """Return tagged sentences of a toy language. Articles agree with their nouns, and each verb has a fixed object."""
    rng = random.Random(seed)
    nouns, verbs = _generate_stems(40, 1), _generate_stems(40, 2)

    def generate_clause():
        article, ending = rng.choice([("ὁ", "ος"), ("ἡ", "η"), ("τὸ", "ον")])
        verb_index = rng.randrange(40)
        return [
            (article, "DET"),
            (rng.choice(nouns) + ending, "NOUN"),
            (verbs[verb_index] + "ει", "VERB"),
            ("ἐν", "ADP"),
            (nouns[verb_index] + "ῳ", "NOUN"),
        ]

    return [
        generate_clause() + ([("καὶ", "CCONJ"), *generate_clause()] if rng.random() < 0.5 else []) for _ in range(count)
    ]


def format_as_text(sentences):
    return "\n".join(" ".join(word for word, _ in sentence) + "." for sentence in sentences)


def format_as_conllu(sentences):
    return "".join(
        "".join(f"{index}\t{word}\t_\t{tag}\t_\t_\t_\t_\t_\t_\n" for index, (word, tag) in enumerate(sentence, 1))
        + "\n"
        for sentence in sentences
    )


def format_as_perseus_xml(sentences):
    codes = {"DET": "l", "NOUN": "n", "VERB": "v", "ADP": "r", "CCONJ": "c", "PUNCT": "u"}
    bodies = ("".join(f'<word form="{word}" postag="{codes[tag]}---"/>' for word, tag in row) for row in sentences)
    return "<treebank>" + "".join(f"<sentence>{body}</sentence>" for body in bodies) + "</treebank>"


def format_as_tei(body, header=""):
    return f'<TEI xmlns="http://www.tei-c.org/ns/1.0"><teiHeader>{header}</teiHeader><text><body>{body}</body></text></TEI>'


def add_morphology(conllu_text):
    """Set the XPOS and features of each toy noun from its ending."""

    def annotate_noun(match):
        case = "Dat" if match[1].endswith("ῳ") else "Nom"
        return f"\t{match[1]}\t_\tNOUN\tn|{case}\tCase={case}|Number=Sing"

    return re.sub(r"\t(\w+)\t_\tNOUN\t_\t_", annotate_noun, conllu_text)


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def prepare_texts(texts, **settings):
    config = DataConfig(corpus=[str(texts)], vocab_size=500, **settings)
    return prepare_data(DataInputs.from_config(config), texts.parent / "cache")


def read_cleaned_sentences(*entries, skipped_files=None, **settings):
    """Return the lines that `stichos text` prints."""
    config = DataConfig(corpus=list(map(str, entries)), **settings)
    return [line for batch in read_sentences(config, [] if skipped_files is None else skipped_files) for line in batch]
