"""The settings of a workflow file. Each field is a YAML key."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from voxfactor.audio import Corruption
from voxfactor.audio.random import NotEmpty
from voxfactor.backends import BackEnd
from voxfactor.config.base import OneOrMore, Settings, make_shorthand
from voxfactor.embedders.onnx import OnnxSettings
from voxfactor.embedders.python import PythonSettings
from voxfactor.errors import format_suggestion
from voxfactor.features import FrontEnd
from voxfactor.ivectors import TotalVariability
from voxfactor.mixtures import Ubm
from voxfactor.mllr import Mllr
from voxfactor.recogniser.enrolment import NoisyEnrolment
from voxfactor.scoring import Calibration, Resampling
from voxfactor.stages.noise import GeneratedNoise
from voxfactor.stages.partition import Blocking

CLEAN = "clean"
"""The name of the unmodified recording in a list of augmentations."""

Names = Annotated[tuple[str, ...], OneOrMore]
SomeNames = Annotated[tuple[str, ...], NotEmpty, OneOrMore]
KnownPrior = Annotated[float, Field(gt=0, lt=1)]
Sweeps = dict[str, dict[str, dict[str, str]]]
"""For each entry with a `sweep`, and each system that it expands to, the values of the swept settings as text."""


def _is_none(value: object) -> bool:
    return value is None


class TrainingList(Settings):
    """Training utterances. In addition to its metadata, each has the columns `data`, `copy` and `noisy` (yes or no)."""

    data: SomeNames
    """Data sets of the catalog. A speaker's name means the same person in all of them."""
    copies: SomeNames = (CLEAN,)
    where: dict[str, SomeNames] = {}
    """Keep the utterances that have one of these values in each of these columns."""
    balance: Names = ()
    """Keep equally many utterances for each combination of these columns' values."""
    limit: int | None = Field(None, ge=1)
    """Keep at most this many utterances, chosen by a hash of their names."""


class EvaluationSettings(Settings):
    """A trial list to score, with the conditions to report."""

    trials: str
    """A trial list of the catalog."""
    test_copies: SomeNames = (CLEAN,)
    """Each trial is scored once for each of these augmentations of its test."""
    by: str | None = None
    """A column of the test set; results are also reported for each of its values, in each condition."""


class System(Settings):
    """An embedder, a back end and an optional calibration. The top level of a workflow sets the defaults."""

    front_end: FrontEnd = Field(default_factory=FrontEnd)
    ubm: Ubm = Field(default_factory=Ubm)
    extractor: TotalVariability = Field(default_factory=TotalVariability)
    mllr: Mllr | None = None
    """Selects MLLR vectors instead of i-vectors; `ubm` and `extractor` are then ignored."""
    onnx: Annotated[OnnxSettings, make_shorthand("network")] | None = Field(None, exclude_if=_is_none)
    """Selects a pretrained ONNX network. Of `front_end`, only `rate` and `vad` then apply."""
    python: Annotated[PythonSettings, make_shorthand("name")] | None = Field(None, exclude_if=_is_none)
    """Selects a Python function as the embedder. Of `front_end`, only `rate` and `vad` then apply."""
    vectors: Path | None = Field(None, exclude_if=_is_none)
    """Selects a file of another program's vectors for the same utterances. `{data}` stands for a data set's name."""
    back_end: BackEnd = Field(default_factory=BackEnd)
    enrolment: NoisyEnrolment = Field(default_factory=NoisyEnrolment)
    calibration: Calibration | None = None
    compound_llr: KnownPrior | None = None
    """The prior that a non-target is another enrolled speaker; with it, the scores are compound LLRs."""
    split_by: str | None = None
    """A metadata column, such as gender: separate models are trained for each of its values."""
    model: Path | None = None
    """An exported model to start from. Its embedder replaces `front_end` and the settings of every kind."""
    keep: Literal["extractor", "back-end"] = "extractor"
    """What to reuse from `model`. Its back end replaces `back_end` and `enrolment`."""
    member: str | None = None
    """The system to use, if `model` is a fusion."""

    @property
    def keeps_back_end(self) -> bool:
        """Whether the back end comes from `model` instead of being trained."""
        return self.keep == "back-end"

    def get_back_end_lists(self) -> dict[str, bool]:
        """Return the training lists of the back end, each with whether it needs speaker labels."""
        return {} if self.keeps_back_end else self.back_end.get_training_lists()

    def get_first_training_list(self) -> str:
        """Return the list that determines the system's groups and kind of input if there are no evaluations."""
        return next(iter(self.get_back_end_lists()), self.ubm.train)


class Fusion(Settings):
    """A calibrated weighted sum of the raw scores of several systems."""

    systems: SomeNames
    """Names of systems. The name of another fusion stands for its systems."""
    calibration: Calibration = Field(default_factory=Calibration)
    compound_llr: KnownPrior | None = None


class Workflow(Settings):
    """A workflow file, after its defaults and sweeps have been expanded into systems."""

    catalog: Path
    seed: int = Field(0, ge=0)
    bad_audio: Literal["stop", "skip"] = "stop"
    """Whether a missing or unreadable recording stops the run or is skipped."""
    blocks: Blocking = Field(default_factory=Blocking)
    keep_features: bool = Field(True, exclude_if=bool)
    """Whether i-vector features and UBM training frames remain in the store after their last use."""
    report: bool = True
    """Whether to write report.html, and confidence intervals in metrics.tsv."""
    resampling: Resampling = Field(default_factory=Resampling)
    noises: dict[str, GeneratedNoise] = {}
    copies: dict[str, Annotated[tuple[Corruption, ...], NotEmpty, OneOrMore]] = {}
    lists: dict[str, Annotated[TrainingList, make_shorthand("data")]] = {}
    evaluations: dict[str, Annotated[EvaluationSettings, make_shorthand("trials")]] = {}
    systems: dict[str, System] = {}
    fusions: dict[str, Annotated[Fusion, make_shorthand("systems")]] = {}
    sweeps: Sweeps = Field({}, exclude=True)
    """Not a YAML key: the loader records the expanded sweeps here, for the report."""


def format_unknown_list(name: str, workflow: Workflow) -> str:
    """Return the message for a reference to a training list that `workflow` does not define."""
    hint = format_suggestion(name, workflow.lists) or f"; add it, as in `lists: {{{name}: my-data}}`"
    return f'no training list "{name}"{hint}'
