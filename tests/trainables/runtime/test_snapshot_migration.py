"""Snapshots of format 1, written by the code of release 0.8.0, resume to the weights of an uninterrupted run."""

import pickle
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from stichos.data_prep.config import DataConfig
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.treebanks.loading import load_treebank
from stichos.trainables.config import TaggerConfig
from stichos.trainables.job import FinetuneJob
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.runtime.snapshot import load_snapshot
from stichos.trainables.tagging.finetune import run_finetuning
from tests.support.data import add_morphology, format_as_conllu, generate_sentences, write_file
from tests.support.processes import extract_release, run_command

# Runs in the release's source tree, and keeps each job's snapshots from its third and its last report.
RELEASE_SCRIPT = """
import itertools, pickle, shutil, sys
from data_prep.prepared import PreparedData
from data_prep.treebank import load_treebank
from trainables.config import Budget, PretrainConfig, TaggerConfig
from trainables.finetune import finetune
from trainables.job import FinetuneJob, PretrainJob
from trainables.pretrain import pretrain

data, treebank, mlm, jobs = pickle.load(open(sys.argv[1], "rb"))
treebank = load_treebank([treebank], "grc")
for config, checkpoint, snapshot in jobs:
    if "epochs" in config:
        job = FinetuneJob(TaggerConfig(**config), treebank.train, treebank.dev, mlm, checkpoint, snapshot=snapshot)
        reports = finetune(job)
    else:
        arguments = PretrainConfig(**config), PreparedData(data), Budget(tokens=3000), checkpoint, 32
        reports = pretrain(PretrainJob(*arguments, evaluations=4, author_share=0.5, snapshot=snapshot))
    list(itertools.islice(reports, 3))
    interrupted = snapshot.read_bytes()
    list(reports)
    shutil.copy(snapshot, checkpoint / "expected")
    snapshot.write_bytes(interrupted)
"""


@pytest.mark.integration
def test_format_1_snapshots_resume_to_identical_weights(make_job, toy, mlm, tmp_path):
    release = extract_release(tmp_path)
    data_config = DataConfig(corpus=[str(toy.texts)], vocab_size=500, author=["work1*"], author_sentences=5)
    data = prepare_data(DataInputs.from_config(data_config), tmp_path / "cache")
    for seed, split in enumerate(("train", "dev", "test")):
        write_file(
            tmp_path / "treebank" / f"toy-{split}.conllu",
            add_morphology(format_as_conllu(generate_sentences(40, seed))),
        )
    treebank = load_treebank([str(tmp_path / "treebank")], "grc")

    pretrain_settings = [
        {"affixes": True, "scheduler_patience": 1},
        {"optimizer": "adamw"},
        # Layer 10 sorts before layer 2 as a string, and all matrices have the same shape.
        {"num_hidden_layers": 11, "hidden_size": 16, "intermediate_size": 16},
    ]
    jobs = [replace(make_job(3000, 4, **settings), data=data, author_share=0.5) for settings in pretrain_settings]
    for index, settings in enumerate([{}, {"optimizer": "adamw", "train_embeddings": True, "affixes": False}]):
        config = TaggerConfig(epochs=4, **settings)
        jobs.append(FinetuneJob(config, treebank.train, treebank.dev, mlm, tmp_path / f"tagger-{index}"))
    jobs = [
        replace(job, checkpoint=tmp_path / f"old-{index}", snapshot=tmp_path / f"old-{index}.snapshot")
        for index, job in enumerate(jobs)
    ]
    specs = [(job.config.model_dump(exclude_unset=True), job.checkpoint, job.snapshot) for job in jobs]
    (tmp_path / "jobs").write_bytes(pickle.dumps((data.directory, str(tmp_path / "treebank"), mlm, specs)))
    result = run_command(sys.executable, "-c", RELEASE_SCRIPT, tmp_path / "jobs", cwd=release)
    assert result.returncode == 0, result.stderr

    for job in jobs:
        assert "adamw/0" in load_file(job.snapshot)
        run_job = run_finetuning if isinstance(job, FinetuneJob) else run_pretraining
        assert len(list(run_job(job))) == 2
        expected, actual = (load_snapshot(path).tensors for path in (job.checkpoint / "expected", job.snapshot))
        torch.testing.assert_close(actual, expected, atol=0, rtol=0)
