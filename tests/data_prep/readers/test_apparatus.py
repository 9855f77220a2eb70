from pathlib import Path

import pytest

from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.apparatus import read_apparatus
from stichos.data_prep.readers.document import ReaderOptions
from stichos.data_prep.storage.files import InputFile
from tests.support.data import format_as_tei


def read_entries(body):
    entries, apps = read_apparatus(InputFile(Path("a.xml"), format_as_tei(body).encode()), ReaderOptions("grc"))
    return list(entries), apps


def list_variations(body):
    return [(before.split(), readings, after.split()) for (before, readings, after), _ in read_entries(body)[0]]


def test_read_apparatus_uses_lemma_as_context():
    body = """ὁ <app>
        <rdg wit="#B #C">λόγοι</rdg> <rdgGrp><lem wit="#A">λόγος<note>ναί</note></lem> <rdg wit="#D"/></rdgGrp>
        <witDetail>οὔ</witDetail>
      </app> <app><rdg>ἦν</rdg><rdg>ἦσαν</rdg></app>."""
    assert list_variations(body) == [(["ὁ"], ["λόγοι", "λόγος", ""], ["ἦν."]), (["ὁ", "λόγος"], ["ἦν", "ἦσαν"], ["."])]
    assert read_entries(body)[0][0].attestations == [(False, ["B", "C"], 1), (True, ["A"], 1), (False, ["D"], 1)]


def test_read_apparatus_splits_corrections_and_merges_equal_readings():
    corrected = "<rdg wit='#B'>κτίζ<subst> <del>η</del> <add>ει</add> </subst></rdg>"
    others = "<rdg wit='C'>om.</rdg><rdg wit='D'/><rdg copyOf='#x'/><rdg><note>add. m2</note></rdg>"
    ((variation, attestations),), _ = read_entries(f"ὁ <app><lem wit='#A'>κτίζει</lem>{corrected}{others}</app>")
    assert variation.readings == ["κτίζει", "κτίζη", ""]
    assert attestations == [(True, ["A", "B"], 1), (False, ["B(ac)"], 1), (False, ["C", "D"], 1)]


def test_read_apparatus_nested_app_uses_parent_reading_as_context():
    inner = "<app><lem>δὲ</lem><rdg>γὰρ</rdg></app>"
    assert list_variations(f"καὶ <app><lem>ἡ</lem><rdg>ὁ {inner}</rdg></app> ἦν") == [
        (["καὶ"], ["ἡ", "ὁ δὲ"], ["ἦν"]),
        (["καὶ", "ὁ"], ["δὲ", "γὰρ"], ["ἦν"]),
    ]


def test_read_apparatus_separates_reading_without_word_tags():
    ((variation, _),), _ = read_entries("<w>ὁ</w><app><lem><w>δὲ</w></lem><rdg>γὰρ</rdg></app><w>ἦν</w>")
    assert (variation.before + variation.readings[1] + variation.after).split() == ["ὁ", "γὰρ", "ἦν"]


def test_read_apparatus_ignores_missing_and_illegible_witnesses():
    unusable = "<rdg><lacunaStart/></rdg><rdg>γ<gap/>ρ</rdg><rdg><gap/></rdg>"
    elsewhere = "<app><lem>ὁ</lem><rdg>ἡ</rdg></app>"
    body = f"<app><lem>δὲ</lem>{unusable}</app> <note>{elsewhere}</note> {elsewhere.replace('<app', "<app from='#a'")}"
    assert read_entries(body) == ([], 3)


def test_read_apparatus_rejects_file_without_app():
    with pytest.raises(InputError, match="no app element"):
        read_entries("ὁ λόγος")


def test_read_apparatus_parses_real_editions(real_data):
    files = list((real_data / "samples" / "apparatus").glob("*.xml"))
    results = [read_apparatus(InputFile(file, file.read_bytes()), ReaderOptions("grc")) for file in files]
    assert 3000 < sum(len(list(entries)) for entries, _ in results) <= sum(apps for _, apps in results) == 3140
