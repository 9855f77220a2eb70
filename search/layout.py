"""The paths of the package and of the files in a search directory."""

from pathlib import Path

from stichos.data_prep.storage.paths import Location

# The `stichos` package, which Ray's workers and registered models receive. Resolving the path would follow the link.
PACKAGE_DIRECTORY = Path(__file__).parents[1]
DATA_CACHE_DIRECTORY = ".data"
LOCK_FILE = ".lock"
MODEL_CARD_FILE = "README.md"
SCORES_FILE = "scores.json"
SNAPSHOT_FILE = "snapshot.safetensors"
# The directories of the exported models. These names are also the model kinds in state.json and summary.json.
MLM_EXPORT, TAGGER_EXPORT = "mlm", "tagger"


class SearchLayout:
    def __init__(self, root: Location) -> None:
        self.root = root
        self.lock = root / LOCK_FILE
        self.state = root / "state.json"
        self.journal = root / "journal"
        self.config = root / "config.yaml"
        self.corpus_statistics = root / "corpus.json"
        self.trials = root / "trials.parquet"
        self.summary = root / "summary.json"
        self.report = root / "report.html"
        self.mlm = root / MLM_EXPORT
        self.tagger = root / TAGGER_EXPORT
        self.checkpoints = root / "checkpoints"
        self.snapshots = root / "snapshots"

    def get_checkpoint(self, run_name: str) -> Location:
        return self.checkpoints / run_name

    def get_snapshot(self, run_name: str) -> Location:
        return self.snapshots / run_name / SNAPSHOT_FILE
