import re

import pytest

from stichos.data_prep.errors import InputError
from tests.support.data import format_as_tei, read_cleaned_sentences, write_file


def read_tei_text(tmp_path, text, **settings):
    return " | ".join(read_cleaned_sentences(write_file(tmp_path / "a.xml", text), **settings))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<head>τίτλος</head><p>ἓν<note>σχόλιον</note>δύο <bibl>Ὅμηρος</bibl> <del>τρία</del></p>", "ἓν δύο"),
        ("<sp><speaker>Α</speaker><l>ἓν</l><l>δύο</l></sp><stage>χοροῦ</stage><sp><l>τρία</l></sp>", "ἓν δύο | τρία"),
        ("<said><label>ΣΩ.</label> ἓν <!-- σχόλιον --><add>προ</add>λέγει</said>", "ἓν προλέγει"),
        ("ἓν <app>\n <lem>δύο</lem>\n <rdg>τρία</rdg>\n</app>, <app><rdg>ἕξ</rdg></app>", "ἓν δύο,"),
        ("λ<choice>\n<sic>ώ</sic>\n<corr>ό</corr>\n</choice>γος", "λόγος"),
        ("<choice><abbr>κτὰ</abbr><expan>κ<ex>α</ex>τὰ</expan></choice> <sic>κοιφὶ</sic>", "κατὰ κοιφὶ"),
        ("ἓν δύ<gap><desc>δύο</desc></gap>ο τρία <unclear/>ἕξ", "ἓν δύ | ο τρία | ἕξ"),
        ("ἄν-<gap/>θρωπος", "ἄν- | θρωπος"),
        ("ἄν-<lb/>θρωπος ἄν-\n<pb n='2'/> <note>β</note>θρωπος ἄν-<pb/>θρωπος", "ἄνθρωπος ἄνθρωπος ἄνθρωπος"),
        ("<p>ἄν- <lb break='no'/>\nθρωπος ἄν-</p><p>θρωπος</p>", "ἄνθρωπος ἄνθρωπος"),
        ("ἄν<pb/>θρωπος<pb/>αὐτὸν<milestone unit='line'/>λέγει<lb/>νῦν", "ἄνθρωπος αὐτὸν λέγει νῦν"),
        ("τῇ<milestone unit='line'/>τέχνῃ τῶν<pb/>ἄλλων διότι<pb/>καὶ", "τῇ τέχνῃ τῶν ἄλλων διότι καὶ"),
        ("<s>ἓν</s><s>δύ<lb type='worddiv'/>ο<space/>τρία <ref>Ματθ. 5</ref></s>", "ἓν δύο τρία"),
        ("<sic>λώγος</sic><corr>λόγος</corr> <choice><orig>ἕν</orig><reg/></choice>", "λόγος ἕν"),
        ("<div type='commentary'>σχόλιον</div><div type='commentary'>ἄλλο</div>", "σχόλιον ἄλλο"),
        ("<p lang='greek'>o( lo/gos <foreign lang='la'>deest</foreign> A)LL) e)gw/</p>", "ὁ λόγος | ἀλλ’ ἐγώ"),
        ("di' h(=s e)/xous' *(/aidhs tw|=", "δι’ ἧς ἔχουσ’ Ἅιδης τῷ"),
        ("<w>ἓν</w><w>δύο</w><pc>.</pc>", "ἓν δύο."),
        ("<div type='commentary' subtype='index'>Ἀδάμ</div><div type='translation'>ένα</div><p>ἕν</p>", "ἕν"),
        ("<div type='commentary' n='urn:cts:x' xml:lang='eng'>σχόλιον</div>", "σχόλιον"),
        ("ἓν &mdash; &lsquo;δύο&rsquo; &amp; &alpha;&#x3b2;", "ἓν — ‘δύο’ & αβ"),
        ("<p>*)axilleu/s e)p) a)/mfw: <foreign lang='la'>uel</foreign> ti/ d';</p>", "Ἀχιλλεύς ἐπ’ ἄμφω· | τί δ’;"),
    ],
)
def test_tei_reader_keeps_only_author_text(tmp_path, body, expected):
    assert read_tei_text(tmp_path, format_as_tei(body)) == expected


def test_tei_reader_decodes_beta_code_inside_latin(tmp_path):
    body = "ille <foreign lang='greek'>lo/gon <hi>te</hi></foreign> dixit (et ita) <p lang='en'>he said</p>"
    assert read_tei_text(tmp_path, format_as_tei(body), language="la") == "ille λόγον τε dixit (et ita)"


def test_tei_reader_keeps_translation_into_corpus_language(tmp_path):
    assert read_tei_text(
        tmp_path, format_as_tei("<div type='translation' xml:lang='lat'>in principio</div>"), language="la"
    )


def test_tei_reader_ignores_root_language(tmp_path):
    text = format_as_tei("est<pb/>omnis <q>arma</q>que").replace("<TEI", "<TEI xml:lang='en'")
    assert read_tei_text(tmp_path, text, language="la") == "est omnis armaque"


def test_xml_error_line_counts_blank_lines_before_declaration(tmp_path):
    with pytest.raises(InputError, match=r"line 4, .*mismatch"):
        read_tei_text(tmp_path, '\n\n<?xml version="1.0" encoding="utf-8"?>\n<TEI></tei>')


def test_xml_declared_encoding_overrides_config(tmp_path):
    declared = '<?xml version="1.0" encoding="ISO-8859-7"?>' + format_as_tei("λόγος")
    (tmp_path / "a.xml").write_bytes(declared.encode("iso-8859-7"))
    (tmp_path / "b.xml").write_bytes(format_as_tei("λόγος").encode("mac_greek"))
    assert read_cleaned_sentences(tmp_path, encoding="mac_greek") == ["λόγος", "λόγος"]


def test_xml_parser_resolves_p4_entities(tmp_path):
    prolog = '<!DOCTYPE TEI.2 SYSTEM "tei2.dtd" [<!ENTITY own "λόγος"> <!ENTITY % more SYSTEM "more.dtd"> %more; ]>\n'
    assert (
        read_tei_text(tmp_path, prolog + format_as_tei("ὁ &own; <note>&lost;</note>", header="&Perseus.publish;"))
        == "ὁ λόγος"
    )
    with pytest.raises(InputError, match="line 2: &lost; is an external entity"):
        read_tei_text(tmp_path, prolog + format_as_tei("ὁ &lost;"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "doctype",
    ['SYSTEM "{dtd}"', '[<!ENTITY secret SYSTEM "{text}">]', '[<!ENTITY % more SYSTEM "{dtd}"> %more;]'],
)
def test_xml_parser_loads_no_external_entity(tmp_path, doctype, encoding):
    dtd, text = write_file(tmp_path / "a.dtd", '<!ENTITY secret "κρυπτόν">'), write_file(tmp_path / "secret", "κρυπτόν")
    document = f"<!DOCTYPE TEI {doctype.format(dtd=dtd, text=text)}>" + format_as_tei("ὁ &secret;")
    (tmp_path / "a.xml").write_bytes(document.encode(encoding))
    with pytest.raises(InputError, match=r"a\.xml, line 1"):
        read_cleaned_sentences(tmp_path / "a.xml")


def test_xml_parser_does_not_open_dtd(tmp_path):
    broken = write_file(tmp_path / "a.dtd", "<!this would not parse")
    assert read_tei_text(
        tmp_path, f'<!DOCTYPE TEI SYSTEM "{broken}">' + format_as_tei("<p xml:id='a'>ἓν</p><p xml:id='a'>δύο</p>")
    )


def test_xml_parser_rejects_entity_expansion(tmp_path):
    levels = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    with pytest.raises(InputError, match="amplification"):
        read_tei_text(tmp_path, f'<!DOCTYPE TEI [<!ENTITY e0 "ἕν ">{levels}]>' + format_as_tei("&e10;"))


@pytest.mark.parametrize(("language", "slug"), [("grc", "-grc"), ("la", "-lat")])
def test_tei_reader_filters_real_samples_by_language(real_data, language, slug):
    directory, skipped_files = real_data / "samples" / "tei", []
    text = " ".join(read_cleaned_sentences(directory, language=language, skipped_files=skipped_files))
    read_files = {str(path) for path in directory.rglob("*.xml")} - {record.file for record in skipped_files}
    assert read_files == {str(path) for path in directory.rglob(f"*{slug}*.xml")}
    assert not re.search("[0-9]|[A-Za-z]" if language == "grc" else r"[0-9]|\w[=\\]|\bthe\b", text)


def test_beta_code_matches_unicode_edition(real_data):
    directory = real_data / "samples" / "tei" / "canonical-greekLit" / "data" / "tlg0019" / "tlg007"
    beta, unicode = (
        set(re.findall(r"\w+", " ".join(read_cleaned_sentences(path)))) for path in sorted(directory.glob("tlg*.xml"))
    )
    assert len(beta & unicode) > 0.98 * len(beta | unicode)
