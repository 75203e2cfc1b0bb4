"""The `init` command: write a catalog, a workflow and cluster profiles for a corpus."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxfactor.api.init.bundled import CATALOG_FILE, read_bundled_files
from voxfactor.api.init.recipe import (
    NEURAL_RECIPE_FILE,
    NOISE_NAME,
    RECIPE_FILE,
    build_neural_recipe,
    build_scaled_recipe,
)
from voxfactor.api.init.split import CorpusSplit, split_corpus
from voxfactor.api.init.yaml_writer import format_commented_yaml
from voxfactor.api.paths import PathLike
from voxfactor.config.base import validate
from voxfactor.corpus import Catalog
from voxfactor.corpus.catalog import CatalogEntries
from voxfactor.corpus.entries import SessionLayout
from voxfactor.corpus.readers.detect import detect_corpus_format
from voxfactor.embedders.onnx import OnnxSettings
from voxfactor.errors import DataError, SettingsError, format_list
from voxfactor.features import FrontEnd
from voxfactor.files import write_text_atomically
from voxfactor.neural import Convention

_PROFILE_PATTERN = "cluster/*.yaml"
_ENROL_SESSION_COUNT, _ENROL_UTTERANCE_COUNT = 3, 4
_MAX_TRIALS = 1_000_000

_CATALOG_COMMENTS = {
    "data": "Train, dev and eval have disjoint speakers. Speakers who are added to the corpus go to train.",
    "noises": "Noise recordings to mix into the training speech.",
    "trials": "Each of a speaker's first sessions enrols one model, which is scored against the other sessions.",
}
_SINGLE_SESSION_COMMENT = "Each of a speaker's first files enrols one model, which is scored against the other files."
_WORKFLOW_COMMENTS = {
    "catalog": "",
    "keep_features": "Features are removed after their last use. Keep them while you tune the UBM.",
    "noises": "Generated noises, and the augmented copies of each recording that use them.",
    "copies": "",
    "lists": "The training data.",
    "evaluations": "dev calibrates; eval only reports. To test in noise: `eval: {trials: eval, test_copies: [...]}`.",
    "front_end": "The default settings of every system.",
    "ubm": "",
    "extractor": "",
    "back_end": "",
    "enrolment": "",
    "calibration": "",
    "systems": "`best` is the one to export. Remove systems to save time.",
    "fusions": "",
}
_NEURAL_COMMENTS = _WORKFLOW_COMMENTS | {
    "lists": "The training data of the back end. `limit` bounds the time that embedding it takes.",
    "onnx": "The network.",
    "front_end": "`vad` is a kind of detector, or the file of Silero VAD.",
    "systems": "`best` is the one to export.",
}


@dataclass(frozen=True)
class InitResult:
    """The files that `init` wrote."""

    files: list[Path]
    workflow: Path
    split: CorpusSplit | None
    """The subsets of the corpus. None without a corpus."""


def init(
    directory: PathLike,
    corpus: PathLike | None = None,
    *,
    noise: PathLike | None = None,
    channel: str | None = None,
    rate: int | None = None,
    sessions: SessionLayout | None = None,
    embedder: PathLike | None = None,
    convention: Convention | None = None,
    quiet: bool = False,
) -> InitResult:
    """Write a catalog that splits a labelled corpus, and the recommended workflow scaled to it.

    Parameters
    ----------
    directory : str or Path
        The output directory. No existing file is overwritten.
    corpus : str or Path, optional
        A directory of speakers, a table, a Kaldi directory, LibriSpeech or VoxCeleb. Without a corpus, the bundled
        workflows and their catalog are copied.
    noise : str or Path, optional
        A directory of noise recordings to train with. By default the noise is generated.
    channel : str, optional
        The channel of stereo files to use: "A", "B" or "mix".
    rate : int, optional
        The sample rate of the front end in Hz. The default is 16000 if 95% of the audio has at least that rate, and
        otherwise 8000.
    sessions : {"per-file", "single"}, optional
        Required if any utterance has no session label: "per-file" if each file is a separate session, or "single" if
        each speaker's files come from one session.
    embedder : str or Path, optional
        A pretrained ONNX speaker network: a file, or `hf://OWNER/REPO/FILE`. With it, the neural workflow is written.
    convention : {"3d-speaker", "wespeaker", "nemo", "waveform"}, optional
        The front end of `embedder`. Required only if the file does not identify it.
    quiet : bool
        Whether to suppress the progress bar.

    Returns
    -------
    InitResult
        The paths of the files, and the split of the corpus.
    """
    directory, split = Path(directory), None
    if corpus is None and (noise or channel or rate or sessions or embedder):
        message = "--noise, --channel, --rate, --sessions and --embedder apply to a corpus; add --corpus"
        raise SettingsError("missing_setting", "", message)
    if convention and embedder is None:
        raise SettingsError("missing_setting", "", "--convention describes a network; add --embedder")
    recipe_file = RECIPE_FILE if embedder is None else NEURAL_RECIPE_FILE
    files = read_bundled_files(CATALOG_FILE, "workflows/*" if corpus is None else recipe_file, _PROFILE_PATTERN)
    if existing_names := [name for name in files if (directory / name).exists()]:
        message = f"already has {format_list(existing_names)}, and nothing is overwritten; name a new directory"
        raise DataError("destination_exists", directory, message)
    if corpus is not None:
        network = (
            None if embedder is None else validate(OnnxSettings, {"network": embedder, "convention": convention}, "")
        )
        options = {"channel": channel, "sessions": sessions}
        entry = detect_corpus_format(corpus) | {name: value for name, value in options.items() if value is not None}
        noises = {} if noise is None else {NOISE_NAME: {"path": str(Path(noise).expanduser().resolve())}}
        catalog = Catalog(validate(CatalogEntries, {"data": {"corpus": entry}, "noises": noises}, ""), Path(corpus))
        for name in noises:
            catalog.noise(name)  # Raises if the directory is unusable.
        sample_rate = None if rate is None else validate(FrontEnd, {"rate": rate}, "").rate
        split = split_corpus(catalog.data("corpus"), str(corpus), sample_rate, sessions, quiet)
        files[CATALOG_FILE] = _format_catalog(entry, noises, split)
        files[recipe_file] = _format_workflow(split, network, has_noise=bool(noises))
    for name, text in files.items():
        write_text_atomically(directory / name, text)
    return InitResult([directory / name for name in files], directory / recipe_file, split)


def _format_catalog(corpus_entry: dict[str, Any], noises: dict[str, Any], split: CorpusSplit) -> str:
    held_out = {"dev": split.dev, "eval": split.eval}
    subset_entry = {"kind": "merge", "of": "corpus"}
    non_training_speakers = split.dev.speakers + split.eval.speakers + split.excluded_speakers
    data = {
        "corpus": corpus_entry,
        "train": subset_entry | {"unless": {"speaker": non_training_speakers}},
        **{name: subset_entry | {"where": {"speaker": subset.speakers}} for name, subset in held_out.items()},
    }
    rule = {"model": "session", "enrol_sessions": _ENROL_SESSION_COUNT, "enrol_utterances": _ENROL_UTTERANCE_COUNT}
    rule |= {"same": "gender"} if split.same_gender else {}
    rule |= {"allow_same_session": True} if split.is_single_session else {}
    trials = {
        name: {"kind": "rule", "enrol": name, "test": name, **rule, "max_trials": _MAX_TRIALS} for name in held_out
    }
    sections = {"data": data, "trials": trials} | ({"noises": noises} if noises else {})
    comments = _CATALOG_COMMENTS | ({"trials": _SINGLE_SESSION_COMMENT} if split.is_single_session else {})
    return format_commented_yaml("The location of the data, and its split.", sections, comments)


def _format_workflow(split: CorpusSplit, network: OnnxSettings | None, has_noise: bool) -> str:
    if network is not None:
        heading = "A pretrained speaker network, with a back end and a calibration for this corpus."
        return format_commented_yaml(heading, build_neural_recipe(split, has_noise, network), _NEURAL_COMMENTS)
    heading = f"The best recipe, sized for {split.train.hours:,.2f} hours of {len(split.train.speakers):,} speakers."
    return format_commented_yaml(heading, build_scaled_recipe(split, has_noise), _WORKFLOW_COMMENTS)
