import itertools
import json
import re
import string

import pytest

from tests.support.data import format_as_text, generate_sentences, write_file

TEXT = format_as_text(generate_sentences(8, seed=901))
FIRST_SENTENCE = TEXT.partition("\n")[0]
# Cook's counts of the words that occur 1 to 10 times in Cicero.
CICERO_SPECTRUM = [34608, 11858, 6095, 3936, 2622, 2018, 1572, 1260, 1018, 837]


def test_author_reproduces_published_estimates(run_cli, tmp_path):
    forms = map("".join, itertools.product(sorted(set(string.ascii_lowercase) - {"j", "v"}), repeat=4))
    words = []
    for frequency, form_count in enumerate(CICERO_SPECTRUM, start=1):
        words += list(itertools.islice(forms, form_count)) * frequency
    file = write_file(tmp_path / "cicero.txt", " ".join(words + ["et"] * (1_196_512 - len(words))))
    result = json.loads(run_cli("author", file, "--language", "la", "--json", "--plot", tmp_path / "curve.svg").stdout)
    assert (result["words"], result["hapaxes"], round(result["good_turing"], 4)) == (1_196_512, 34_608, 0.0289)
    assert [row["words"] for row in result["frequencies"]] == CICERO_SPECTRUM
    assert result["curve"]["unseen_words"] == 88_198
    assert "88,198 unseen" in (tmp_path / "curve.svg").read_text()


@pytest.mark.integration
def test_author_approximates_published_counts_on_tesserae(run_cli, real_data):
    archive = real_data / "corpora" / "tesserae-latin.tar.xz"
    result = json.loads(run_cli("author", archive, "--files", "cicero.*", "--language", "la", "--json").stdout)
    assert result["words"] == pytest.approx(1_104_314, rel=0.005)
    assert result["good_turing"] == pytest.approx(0.033, abs=0.0015)


def test_author_omits_curve_for_short_text(run_cli, tmp_path):
    file, plot = write_file(tmp_path / "a.txt", "Vel tu, uel ego."), tmp_path / "a.png"
    output = run_cli("author", file, "--language", "la", "--plot", plot).stdout
    assert [line.split()[-1] for line in output.splitlines()[:4]] == ["4", "3", "2", "0.5000"]
    assert output.endswith("–\n")
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_author_plot_overwrites_only_previous_plot(run_cli, get_cli_error, tmp_path, suffix):
    file, plot = write_file(tmp_path / "a.txt", "Vel tu, uel ego."), write_file(tmp_path / f"a.{suffix}", "user data")
    command = "author", file, "--language", "la", "--plot", plot
    assert re.search(r"--plot: .* exists, and this command did not write it", get_cli_error(*command))
    assert plot.read_text() == "user data"
    plot.unlink()
    run_cli(*command)
    first_content = plot.read_bytes()
    write_file(file, "Ego, ego et tu et nos.")
    run_cli(*command)
    assert plot.read_bytes() != first_content


@pytest.mark.integration
def test_fill_loads_model_exported_by_search(run_cli, stored_search):
    passage = FIRST_SENTENCE.replace("ἐν", "[..]", 1)
    heading, row = run_cli("fill", "--model", stored_search.directory / "mlm", passage, "--top", 1).stdout.splitlines()
    word, _, frequency = row.split()
    assert heading.startswith("Gap 1: [.2.]")
    assert word == "ἐν" and int(frequency.replace(",", "")) > 1000


def test_text_output_contains_json_entries(run_cli, recorded_mlm, tmp_path):
    file, model_option = write_file(tmp_path / "a.txt", TEXT.replace("ει ἐν", "ευ ἐν", 1)), ["--model", recorded_mlm]
    commands = [
        (["fill", "-"], FIRST_SENTENCE.replace("ἐν", "[MASK]")),
        (["compare", write_file(tmp_path / "b.txt", FIRST_SENTENCE.replace("ἐν", "{ἐν|καὶ}"))], ""),
        (["score"], TEXT),
        (["score", file, "--suspects"], ""),
        (["cloze", file, "--count", 3], ""),
    ]
    for command, stdin in commands:
        output = run_cli(*command, *model_option, stdin=stdin).stdout
        entries = json.loads(run_cli(*command, *model_option, "--json", stdin=stdin).stdout)
        assert entries and all(entry["text"] in output for entry in entries), command
    assert "Right within ten guesses" in run_cli("author", file, *model_option, "--sentences", 2).stdout


def test_cloze_writes_key_to_new_file_only(run_cli, get_cli_error, recorded_mlm, tmp_path):
    command, key_file = ["cloze", "--model", recorded_mlm, "--count", 2], tmp_path / "key.txt"
    worksheet = run_cli(*command, "--key", key_file, stdin=TEXT).stdout
    answer_key = key_file.read_text()
    assert f"{worksheet}\n{answer_key}" == run_cli(*command, stdin=TEXT).stdout
    assert answer_key.splitlines()[1][3:] in worksheet
    assert "exists" in get_cli_error(*command, "--key", key_file, stdin=TEXT)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fill", "--model", "/none", "quid est"], "no gap"),
        (["compare", "--model", "/none", "quid {est|erit"], "do not pair"),
        (["author", "a.txt"], "--language"),
    ],
)
def test_commands_validate_input_before_loading_model(get_cli_error, arguments, cause):
    assert cause in get_cli_error(*arguments)
