"""The data preparation baseline: BeautifulSoup, a per-character filter, and one `encode` call per sentence."""

import re
import tarfile
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from bs4 import BeautifulSoup
from tokenizers import ByteLevelBPETokenizer

from stichos.data_prep.tokenization.tokenizer import get_sample_word_count


def read_archive_texts(archive_path: Path) -> Iterator[str]:
    """Yield the text of each TEI or Tesserae file, without its markup."""
    with tarfile.open(archive_path) as archive:
        for member in archive:
            if member.name.endswith((".xml", ".tess")) and (stream := archive.extractfile(member)):
                yield _extract_text(member.name, stream.read())


def _extract_text(file_name: str, content: bytes) -> str:
    if file_name.endswith(".tess"):
        return re.sub(r"(?m)^<[^>]*>", "", content.decode())
    soup = BeautifulSoup(content, "lxml-xml")
    for element in soup.find_all(["teiHeader", "note", "bibl", "speaker", "rdg", "del"]):
        element.extract()
    return soup.get_text()


def tokenize_archives(archive_paths: Iterable[Path], vocab_size: int, output_file: Path) -> None:
    """Save the token ids, without removing duplicates or overlap. The tokenizer's sample size equals Stichos's."""
    sentences = []
    for archive_path in archive_paths:
        for text in read_archive_texts(archive_path):
            decomposed = unicodedata.normalize("NFD", text)
            folded = "".join([character for character in decomposed if unicodedata.category(character) != "Mn"]).lower()
            sentences += [" ".join(sentence.split()) for sentence in re.split(r"(?<=[.;·])\s", folded)]
    word_count = sum(sentence.count(" ") + 1 for sentence in sentences)
    tokenizer = ByteLevelBPETokenizer()
    sample = sentences[:: max(1, round(word_count / get_sample_word_count(vocab_size)))]
    tokenizer.train_from_iterator(sample, vocab_size, show_progress=False)
    token_ids = (token_id for sentence in sentences for token_id in tokenizer.encode(sentence).ids)
    np.save(output_file, np.fromiter(token_ids, np.int32))
