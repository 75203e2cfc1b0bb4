"""run.json, which describes a run so that reports and exports need neither the workflow file nor the data."""

import os
import platform
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from voxfactor.corpus.sessions import classify_target_sessions
from voxfactor.errors import StoreError, format_suggestion
from voxfactor.execution.clusters.environment import get_package_versions
from voxfactor.files import write_text_atomically
from voxfactor.scoring.sessions import SessionStatus
from voxfactor.store import Store
from voxfactor.workflow.experiment import FEATURE_STAGE_NAMES, Experiment
from voxfactor.workflow.reporting import ReportSources

FORMAT = 1
MANIFEST_FILE = "run.json"


class NewerManifestError(StoreError):
    """A run.json whose format is newer than `FORMAT`."""


class _Header(BaseModel):
    format: int = FORMAT


class StoredResult(BaseModel):
    """A `SystemResult` with the names of its blocks. The fields are part of the format."""

    scores: dict[str, list[str]]
    metrics: dict[str, str]
    models: dict[str, dict[str, Any]]
    calibrated: bool


class Manifest(BaseModel):
    """The content of run.json. The fields are part of the format, and a new field needs a default."""

    format: int = FORMAT
    workflow: str
    relative_workflow: str | None = None
    """The same path from the run directory. It identifies the workflow after both have moved."""
    store: str
    """The store's path, which is relative if the store is inside the run directory."""
    settings: dict[str, Any]
    versions: dict[str, str]
    activities: dict[str, list[str]]
    """The names of all blocks of the plan, in order, indexed by step group."""
    trials: dict[str, list[str]]
    results: dict[str, StoredResult]
    notices: list[str]
    """The names of the blocks of warnings."""
    report: ReportSources | None = None
    sessions: dict[str, SessionStatus] = {}
    """Indexed by evaluation."""
    key_files: list[str] = []
    """The evaluations whose labels the run writes to a file."""

    @classmethod
    def from_experiment(cls, experiment: Experiment, run_directory: Path) -> "Manifest":
        """Return the manifest of `experiment` for the run in `run_directory`."""
        store, run_directory = experiment.plan.store.directory, run_directory.resolve()
        step_groups: dict[str, list[str]] = {}
        for step in experiment.plan.steps.values():
            step_groups.setdefault(step.group_name, []).append(step.block.name)
        results = {
            name: StoredResult(
                scores={evaluation: [block.name for block in blocks] for evaluation, blocks in result.scores.items()},
                metrics={evaluation: block.name for evaluation, block in result.metrics.items()},
                models={group: model.describe() for group, model in result.models.items()},
                calibrated=result.calibrated,
            )
            for name, result in experiment.results.items()
        }
        return cls(
            workflow=str(experiment.path.resolve()),
            relative_workflow=os.path.relpath(experiment.path.resolve(), run_directory),
            store=os.path.relpath(store, run_directory) if store.is_relative_to(run_directory) else str(store),
            settings=experiment.workflow.model_dump(mode="json"),
            versions={"python": platform.python_version()} | get_package_versions(),
            activities=step_groups,
            trials={
                name: [block.name for block in trials.trial_blocks] for name, trials in experiment.evaluations.items()
            },
            results=results,
            notices=[block.name for block in experiment.warnings],
            report=experiment.report,
            sessions={name: classify_target_sessions(trials.source) for name, trials in experiment.evaluations.items()},
            key_files=[name for name, item in experiment.evaluations.items() if item.trials.is_target is not None],
        )

    @classmethod
    def load(cls, run_directory: Path) -> "Manifest":
        """Read the manifest of the run in `run_directory`. Raises StoreError if it is missing, corrupt or too new."""
        path = run_directory / MANIFEST_FILE
        try:
            content = path.read_bytes()
            if (file_format := _Header.model_validate_json(content).format) > FORMAT:
                message = f"has format {file_format}, newer than {FORMAT}; upgrade voxfactor"
                raise NewerManifestError("newer_format", path, message)
            return cls.model_validate_json(content)
        except (FileNotFoundError, NotADirectoryError):
            message = f"contains no {path.name}; name the directory that `voxfactor run` wrote"
            raise StoreError("file_not_found", run_directory, message) from None
        except OSError as error:
            raise StoreError("io_failure", path, f"cannot read the file: {error.strerror}") from None
        except ValidationError:
            raise StoreError("corrupt_file", path, "the file is corrupt; run the workflow again") from None

    def save(self, path: Path) -> None:
        """Write the manifest to the file `path` atomically."""
        write_text_atomically(path, self.model_dump_json(indent=1))

    def get_block_names(self) -> set[str]:
        """Return the names of all blocks of the plan."""
        return {name for names in self.activities.values() for name in names}

    def get_temporary_block_names(self) -> set[str]:
        """Return the names of the blocks that the run removes after their last use."""
        if self.settings.get("keep_features", True):
            return set()
        return {name for name in self.get_block_names() if name.partition("/")[0] in FEATURE_STAGE_NAMES}

    def open_store(self, run_directory: Path) -> Store:
        """Return the store of the run in `run_directory`. Raises StoreError if it no longer exists."""
        store = Store(run_directory / self.store)
        if not store.exists():
            message = f"its store, {store.directory}, no longer exists; run the workflow again"
            raise StoreError("file_not_found", run_directory, message)
        return store

    def get_session_status(self, evaluation: str) -> SessionStatus:
        """Return whether the target trials of `evaluation` are known to span different recording sessions."""
        return self.sessions.get(evaluation, "unknown")

    def get_result(self, system: str) -> StoredResult:
        """Return the result of the system or fusion named `system`."""
        if system not in self.results:
            message = f'the run has no system "{system}"{format_suggestion(system, self.results)}'
            raise StoreError("unknown_name", "", message)
        return self.results[system]
