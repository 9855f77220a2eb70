"""An interrupted run resumes to the same result as an uninterrupted one."""

import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from stichos.data_prep.config import DataConfig
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.tokenizer import SPECIAL_TOKENS
from stichos.data_prep.treebanks.loading import load_treebank
from stichos.trainables.config import Budget, TaggerConfig
from stichos.trainables.job import FinetuneJob
from stichos.trainables.mlm import pretrain
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.models.checkpoint import Checkpoint
from stichos.trainables.optim.engine import TrainingEngine
from stichos.trainables.runtime.snapshot import Snapshot
from stichos.trainables.tagging.finetune import run_finetuning


class Interrupted(Exception):
    pass


def read_weights(job):
    return (job.checkpoint / "model.safetensors").read_bytes()


def get_train_losses(reports):
    return {report.tokens: report.metrics["train_loss"] for report in reports}


@pytest.fixture
def record_steps(monkeypatch):
    """Each call returns a new list of the steps' learning rates, and interrupts the run after `max_steps`."""
    step = TrainingEngine.step

    def start_recording(max_steps=None):
        rates = []

        def record_step(engine, rate):
            if len(rates) == max_steps:
                raise Interrupted
            rates.append(rate)
            step(engine, rate)

        monkeypatch.setattr(TrainingEngine, "step", record_step)
        return rates

    return start_recording


def run_attempts(run, record_steps, step_limits):
    reports, rates = [], []
    for max_steps in step_limits:
        attempt_rates = record_steps(max_steps)
        with suppress(Interrupted):
            reports.extend(run())
        rates += attempt_rates
    return reports, rates


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"optimizer": "adamw", "scheduler_patience": 1, "precision": "fp16", "hidden_size": 16},
        {"affixes": True, "sampled_softmax": True},
    ],
)
def test_pretraining_resumes_between_reports(make_job, record_steps, monkeypatch, tmp_path, settings):
    monkeypatch.setattr("stichos.trainables.mlm.loss._SIZE_MULTIPLE", 32)
    settings |= {"tokens": 6000, "evaluations": 3, "hidden_dropout_prob": 0.1, "warmup_steps": 3}
    baseline, resumed = (replace(make_job(**settings), is_final=True) for _ in range(2))
    expected, expected_rates = run_attempts(lambda: run_pretraining(baseline), record_steps, [None])
    monkeypatch.setattr(pretrain, "SNAPSHOT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(pretrain, "_MIN_TRAINING_PER_SAVE_SECOND", 0)
    reports, rates = run_attempts(
        lambda: run_pretraining(replace(resumed, snapshot=tmp_path / "snapshot")), record_steps, [5, 9, 0, 11, None]
    )
    assert rates == expected_rates
    assert get_train_losses(reports) == pytest.approx(get_train_losses(expected), rel=1e-6)
    assert read_weights(resumed) == read_weights(baseline)


def test_finetuning_resumes_after_epoch(toy, toy_data, mlm, record_steps, tmp_path):
    treebank, config = load_treebank([str(toy.treebank)], "grc"), TaggerConfig(epochs=3, self_training=0.5)
    baseline = FinetuneJob(config, treebank.train, treebank.dev, mlm, tmp_path / "baseline", corpus=toy_data)
    resumed = replace(baseline, checkpoint=tmp_path / "resumed", snapshot=tmp_path / "snapshot")
    expected, expected_rates = run_attempts(lambda: run_finetuning(baseline), record_steps, [None])
    reports, rates = run_attempts(lambda: run_finetuning(resumed), record_steps, [len(expected_rates) // 2, None, None])
    assert len(expected_rates) <= len(rates) < 1.4 * len(expected_rates)
    assert get_train_losses(reports) == get_train_losses(expected)
    assert read_weights(resumed) == read_weights(baseline)


def test_fp16_divergence_saves_no_snapshot(toy, mlm, tmp_path):
    treebank, config = load_treebank([str(toy.treebank)], "grc"), TaggerConfig(precision="fp16", learning_rate=1e4)
    job = FinetuneJob(config, treebank.train, treebank.dev, mlm, tmp_path / "model", snapshot=tmp_path / "snapshot")
    assert [report.failure for report in run_finetuning(job)] == ["diverged"]
    assert not job.snapshot.exists()


def test_resume_preserves_elapsed_seconds(make_job, tmp_path):
    job = replace(make_job(evaluations=2), budget=Budget(minutes=0.02), snapshot=tmp_path / "snapshot")
    first_report = next(run_pretraining(job))
    repeated, *later_reports = run_pretraining(replace(job, evaluations=100))
    assert repeated.tokens == first_report.tokens
    assert all(report.progress > first_report.progress >= 0.5 for report in later_reports)


def test_save_duration_is_excluded_from_budget(make_job, monkeypatch, tmp_path):
    """On a simulated clock, where a step takes 10 s and a write 130 s."""
    clock, write_steps = SimpleNamespace(seconds=0.0, steps=0), []
    step, save = TrainingEngine.step, Snapshot.save_file

    def run_timed_step(engine, rate):
        clock.seconds, clock.steps = clock.seconds + 10, clock.steps + 1
        step(engine, rate)

    def save_snapshot_with_delay(snapshot, file):
        clock.seconds += 130
        write_steps.append(clock.steps)
        save(snapshot, file)

    monkeypatch.setattr(pretrain, "time", SimpleNamespace(monotonic=lambda: clock.seconds, time=lambda: clock.seconds))
    monkeypatch.setattr(TrainingEngine, "step", run_timed_step)
    monkeypatch.setattr(Snapshot, "save_file", save_snapshot_with_delay)
    job = replace(make_job(evaluations=12, compile=False), budget=Budget(minutes=30), snapshot=tmp_path / "snapshot")
    assert list(run_pretraining(job))[-1].progress == 1
    assert write_steps == [12, 142, 180]


def test_resume_recreates_missing_checkpoint(make_job, tmp_path):
    job = replace(make_job(evaluations=1), snapshot=tmp_path / "snapshot")
    list(run_pretraining(job))
    expected = read_weights(job)
    (job.checkpoint / "model.safetensors").unlink()
    assert [report.is_last for report in run_pretraining(job)] == [True]
    assert read_weights(job) == expected


def resume_in_subprocess(job, preamble, *wrapper):
    imports = "import pickle, sys; from stichos.trainables.mlm.pretrain import run_pretraining"
    script = f"{imports}; job = pickle.load(sys.stdin.buffer); {preamble}"
    command = [*wrapper, sys.executable, "-B", "-c", f"{script}; list(run_pretraining(job))"]
    return subprocess.run(command, input=pickle.dumps(job), capture_output=True)


@pytest.mark.integration
def test_kill_during_write_preserves_previous_files(make_job, tmp_path):
    baseline, resumed = make_job(), replace(make_job(), snapshot=tmp_path / "snapshot")
    next(run_pretraining(resumed))
    before = read_weights(resumed)
    # The kernel kills the process when a file exceeds `limit` bytes.
    limit = len(before) * 3 // 2
    preamble = "import resource as r, signal as s; s.signal(s.SIGXFSZ, s.SIG_DFL); r.setrlimit(r.RLIMIT_CORE, (0, 0))"
    assert (
        resume_in_subprocess(resumed, f"{preamble}; r.setrlimit(r.RLIMIT_FSIZE, ({limit},) * 2)").returncode
        == -signal.SIGXFSZ
    )
    assert [path.stat().st_size for path in tmp_path.glob(".snapshot.*")] == [limit]
    assert read_weights(resumed) == before and Checkpoint.from_directory(resumed.checkpoint).weights
    for job in (baseline, resumed):
        list(run_pretraining(job))
    assert read_weights(resumed) == read_weights(baseline)


@pytest.mark.integration
def test_full_disk_is_reported_and_preserves_previous_snapshot(make_job, tmp_path):
    job = replace(make_job(), snapshot=tmp_path / "snapshot")
    next(run_pretraining(job))
    disk, size = tmp_path / "disk", job.snapshot.stat().st_size * 3 // 2
    disk.mkdir()
    mount = (
        f'mount -t tmpfs -o size={size} none "$0" && cp "$0/../snapshot" "$0" && "$@"; '
        'ls -A "$0"; cmp "$0/snapshot" "$0/../snapshot"'
    )
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(disk)]
    if sys.platform != "linux" or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    result = resume_in_subprocess(replace(job, snapshot=disk / "snapshot"), "pass", *wrapper)
    assert f"cannot write to {disk}/snapshot: No space left on device. Free disk space" in result.stderr.decode()
    assert (result.returncode, result.stdout) == (0, b"snapshot\n")


def test_author_phase_trains_on_author_shard_and_resumes(make_job, toy, record_steps, tmp_path, monkeypatch):
    config = DataConfig(corpus=[str(toy.texts)], vocab_size=500, author=["work1*"], author_sentences=5)
    data, batches, step = prepare_data(DataInputs.from_config(config), tmp_path), [], pretrain.MlmTrainer._train_step
    baseline, resumed = (replace(make_job(tokens=6000, evaluations=6), data=data, author_share=0.5) for _ in range(2))
    monkeypatch.setattr(
        pretrain.MlmTrainer, "_train_step", lambda run, batch, rate: batches.append(batch) or step(run, batch, rate)
    )
    list(run_pretraining(baseline))
    author_text = Shard.from_file(data.author_path).tokens.tobytes()
    is_author_batch = [
        all(row[row >= len(SPECIAL_TOKENS)].astype("int32").tobytes() in author_text for row in batch.unmasked_ids)
        and (batch.input_ids == batch.mask_all_targets().input_ids).all()
        for batch in batches
    ]
    assert is_author_batch == sorted(is_author_batch) and sum(is_author_batch) == pytest.approx(
        len(is_author_batch) / 2, abs=2
    )
    resumed = replace(resumed, snapshot=tmp_path / "snapshot")
    run_attempts(lambda: run_pretraining(resumed), record_steps, [len(is_author_batch) * 7 // 8, None])
    assert read_weights(resumed) == read_weights(baseline)
