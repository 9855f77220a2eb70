import json

import pytest

from tests.support.data import format_as_tei, write_file


def test_text_prints_sentences_and_logs_skipped_files(run_cli, tmp_path):
    write_file(tmp_path / "a.xml", format_as_tei("Ὁ λόγος. Τί δ';"))
    write_file(tmp_path / "b.xml", "<TEI>")
    result = run_cli("text", tmp_path, "--lowercase", "--strip-accents")
    assert result.stdout == "ο λογος.\nτι δ’;\n"
    assert "b.xml, line 1" in result.stderr
    assert json.loads(run_cli("text", tmp_path, "--json").stdout) == ["Ὁ λόγος.", "Τί δ’;"]


@pytest.mark.parametrize(("option", "cause"), [("--language=la", "not in Latin"), ("--encoding=no", "text encoding")])
def test_text_rejects_invalid_option(get_cli_error, tmp_path, option, cause):
    assert cause in get_cli_error("text", write_file(tmp_path / "a.txt", "λόγος"), option)


def test_language_option_takes_any_iso_639_code(run_cli, get_cli_error, tmp_path):
    file = write_file(tmp_path / "a.txt", "Jam venit.")
    outputs = [run_cli("text", file, "--language", code).stdout for code in ("lat", "got")]
    assert outputs == ["Iam uenit.\n", "Jam venit.\n"]
    assert "--language: 'xx' is not an ISO 639" in get_cli_error("fill", "--model", "m", "--language=xx", "a [MASK]")
