"""CPU time and peak memory of every command, on a small input and on one ten times as large.

    python benchmarks/commands.py CORPUS MODEL [--baseline CHECKOUT MODEL] [--only NAME ...]

CORPUS contains SPEAKER/SESSION/FILE recordings: at least 240, with 12 speakers who have two sessions.
MODEL is a calibrated model file. CHECKOUT is another version of voxfactor, with a model file that it reads.

The small input is a corpus of 24 recordings of 5 s, one known recording of 10 s, a long one of a minute, 50,000 scores
or 1,000 vectors. `serve` is stopped once it listens.

"Shell" is a new process, from start to exit. "Python" is a call in a process that has made the same call before and,
for a `Recogniser` method, has loaded the model. Its memory is the increase of that process during the call.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import chdir
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import soundfile
from measuring import GIB, VOXFACTOR, measure_command, report_target

import voxfactor

MIB = 2**20
SCALES = (1, 10)
SPEAKER_COUNT, RECORDING_COUNT, TRIAL_COUNT, VECTOR_COUNT = 12, 24, 50_000, 1000  # at scale 1
RANK = 10
CATALOG = """
data: {train: {kind: folder, path: train}, dev: {kind: folder, path: dev}}
trials: {dev: {kind: rule, enrol: dev, test: dev, enrol_sessions: 1}}
"""
WORKFLOW = """
catalog: catalog.yaml
noises: {machines: {kind: machines, count: 2}}
copies: {noisy: {kind: noise, noise: machines}}
lists: {train: {data: train, copies: [clean, noisy]}}
evaluations: {dev: dev}
ubm: {components: 32, keep_frames: [3, 9]}
extractor: {rank: RANK}
back_end: {steps: [centre, length-norm], scorer: cosine}
calibration: {train: dev}
systems: {gmm: {}}
"""


class Command(NamedTuple):
    arguments: str
    call: Callable[[], object] | None = None
    in_baseline: bool = True


def define_commands(scale: int, model: str) -> dict[str, Command]:
    """Return the commands in order of execution. They read the files of `write_inputs` in the current directory."""
    corpus = sorted(map(str, Path("corpus").glob("*/*/*.wav")))
    known = [f"known/{index}.wav" for index in range(scale)]
    test, tests, case_files = "test.wav", corpus[:scale], ["known/0.wav", "test.wav", "corpus", "case.html"]
    known_files, profile = " ".join(known), Path(voxfactor.__file__).parents[2] / "cluster/slurm.yaml"
    run = Command("run workflow.yaml --out run --workers 1", lambda: voxfactor.run("workflow.yaml", "run", workers=1))
    commands = {
        "help": Command("--help"),
        "init": Command("init study --corpus corpus", lambda: voxfactor.init("study", "corpus")),
        "check": Command("check workflow.yaml", lambda: voxfactor.check("workflow.yaml")),
        "plan": Command("plan workflow.yaml --out run", lambda: voxfactor.plan("workflow.yaml", "run")),
        "submit --dry-run": Command(
            f"submit workflow.yaml --out run --cluster {profile} --dry-run",
            lambda: voxfactor.submit("workflow.yaml", "run", cluster=profile, dry_run=True),
        ),
        "run": run,
        "run, finished": run,
        "status": Command("status run", lambda: voxfactor.status("run")),
        "report": Command("report run", lambda: voxfactor.report("run")),
        "export": Command("export run gmm gmm.zip", lambda: voxfactor.export("run", "gmm", "gmm.zip")),
        "clean": Command("clean run --features --yes", lambda: voxfactor.clean("run", features=True).remove()),
        "augment": Command(
            "augment workflow.yaml --out noisy --workers 1",
            lambda: voxfactor.augment("workflow.yaml", "noisy", workers=1),
        ),
        "evaluate": Command("evaluate a.scores key", lambda: voxfactor.evaluate("a.scores", "key")),
        "calibrate": Command(
            "calibrate a.scores --key key --out a.llr", lambda: voxfactor.calibrate("a.scores", "key", out="a.llr")
        ),
        "fuse": Command(
            "fuse a.scores b.scores --key key --out ab.llr",
            lambda: voxfactor.fuse(["a.scores", "b.scores"], "key", out="ab.llr"),
        ),
        "embed": Command(f"embed {model} {known_files} --out known.npz", lambda: load_model(model).embed(known)),
        "embed, long": Command(f"embed {model} long.wav --out long.npz", lambda: load_model(model).embed("long.wav")),
        "verify": Command(
            f"verify {model} --enrol {known_files} --test {test}", lambda: load_model(model).verify(known, test)
        ),
        "enrol": Command(
            f"enrol {model} gallery known {known_files}", lambda: load_model(model).enrol("gallery", "known", known)
        ),
        "gallery": Command("gallery gallery", lambda: voxfactor.Gallery("gallery").members()),
        "identify": Command(
            f"identify {model} gallery {' '.join(tests)}", lambda: load_model(model).identify("gallery", tests)
        ),
        "demo": Command("demo --out demo --workers 1"),
    }
    newer_commands = {
        "enrol --corpus": (
            "enrol gmm.zip large --corpus vectors.npz",
            lambda: voxfactor.enrol_corpus("gmm.zip", "large", "vectors.npz"),
        ),
        "gallery, large": ("gallery large", lambda: voxfactor.Gallery("large").members()),
        "serve": (f"serve {model} --gallery gallery --port 0", None),
        "diarise": (f"diarise {model} long.wav --out long.rttm", lambda: load_model(model).diarise("long.wav")),
        "score": (
            f"score {model} trials --audio corpus --out trials.scores",
            lambda: voxfactor.score(model, "trials", "corpus", "trials.scores"),
        ),
        "adapt": (f"adapt {model} corpus --out adapted.zip", lambda: voxfactor.adapt(model, "corpus", "adapted.zip")),
        "case": (
            "case {} --known {} --questioned {} --population {} --out {} --speakers 1".format(model, *case_files),
            lambda: voxfactor.case(model, *case_files, speakers=1),
        ),
    }
    if scale > 1:  # These have no input.
        del commands["help"], commands["demo"]
    return commands | {name: Command(*values, in_baseline=False) for name, values in newer_commands.items()}


@cache
def load_model(path: str) -> voxfactor.Recogniser:
    return voxfactor.Recogniser.load(path)


def write_inputs(corpus: Path, directory: Path, scale: int) -> None:
    """Write the audio, workflow, trials, scores and vectors of one scale to `directory`."""
    speakers = sorted(
        ([sorted(session.iterdir()) for session in sorted(speaker.iterdir())] for speaker in sorted(corpus.iterdir())),
        key=len,
        reverse=True,
    )
    paths = [session[0] for sessions in speakers[:SPEAKER_COUNT] for session in sessions[:2]]
    paths += [path for sessions in speakers for session in sessions for path in session]
    paths = list(dict.fromkeys(paths))[: RECORDING_COUNT * scale]
    speaker_names = list(dict.fromkeys(path.parts[-3] for path in paths))
    for path in paths:
        for subset in ("corpus", ("train", "dev")[speaker_names.index(path.parts[-3]) % 2]):
            write_excerpt([path], directory / subset / path.relative_to(corpus).with_suffix(".wav"), 5)
    own_paths = [path for session in max(speakers, key=lambda item: sum(map(len, item))) for path in session]
    write_excerpt(own_paths[-1:], directory / "test.wav", 10)
    for index in range(scale):
        write_excerpt([own_paths[index]], directory / f"known/{index}.wav", 10)
    write_excerpt(paths[:6] * scale, directory / "long.wav", 10)
    (directory / "catalog.yaml").write_text(CATALOG)
    (directory / "workflow.yaml").write_text(WORKFLOW.replace("RANK", str(RANK)))
    (directory / "trials").write_text("".join(f"{a.stem} {b.stem}\n" for a in paths[: 2 * scale] for b in paths))

    rng = np.random.default_rng(0)
    pairs = [f"model{index // 500} test{index % 500}" for index in range(TRIAL_COUNT * scale)]
    is_target = rng.random(len(pairs)) < 0.05
    columns = {f"{name}.scores": (3 * is_target + rng.standard_normal(len(pairs))).round(5) for name in "ab"}
    for name, column in (columns | {"key": np.where(is_target, "target", "nontarget")}).items():
        (directory / name).write_text("".join(map("{} {}\n".format, pairs, column.tolist())))
    vectors = rng.standard_normal((VECTOR_COUNT * scale, RANK), np.float32)
    np.savez(directory / "vectors.npz", **{f"speaker{index}": vector for index, vector in enumerate(vectors)})


def write_excerpt(sources: list[Path], path: Path, seconds: int) -> None:
    """Write `seconds` of each of `sources` to one file: its loudest intervals of 0.5 s, in order."""
    excerpts = []
    for source in sources:
        samples, sample_rate = soundfile.read(source, dtype="float32")
        frames = samples[: len(samples) - len(samples) % (sample_rate // 2)].reshape(-1, sample_rate // 2)
        excerpts.append(frames[np.sort(np.argsort(-frames.var(axis=1))[: 2 * seconds])].ravel())
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate(excerpts), sample_rate)


def measure_call(call: Callable[[], object]) -> tuple[float, int]:
    """Return the CPU seconds of `call` with its subprocesses, and the peak increase of this process's memory."""
    process, stop_event = psutil.Process(), threading.Event()
    resident_bytes = [process.memory_info().rss]

    def poll_memory() -> None:
        while not stop_event.wait(0.02):
            resident_bytes.append(process.memory_info().rss)

    def get_cpu_seconds() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    threading.Thread(target=poll_memory, daemon=True).start()
    start_seconds = get_cpu_seconds()
    call()
    stop_event.set()
    return get_cpu_seconds() - start_seconds, max(resident_bytes) - resident_bytes[0]


def measure_commands(interface: str, inputs: Path, model: str, names: list[str]) -> dict[str, list[tuple[float, int]]]:
    """Return the CPU seconds and bytes of each command of `names` at each scale, with the imported voxfactor."""
    costs: dict[str, list[tuple[float, int]]] = {name: [] for name in names}
    warm_up_count = int(interface == "Python")
    for scale in SCALES[:warm_up_count] + SCALES:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            shutil.copytree(inputs / str(scale), directory, dirs_exist_ok=True)
            for name, command in define_commands(scale, model).items():
                if name in names and interface == "Shell":
                    usage = measure_command([*VOXFACTOR, *command.arguments.split()], stop_text="Listening on")
                    costs[name].append((usage.cpu_seconds, usage.peak_bytes))
                elif name in names and command.call:
                    costs[name].append(measure_call(command.call))
    return {name: values[warm_up_count:] for name, values in costs.items()}


def check_long_recording(model: Path, inputs: Path) -> None:
    """Print whether embedding two hours meets its memory target."""
    samples, sample_rate = soundfile.read(inputs / "1/long.wav", dtype="int16")
    soundfile.write(inputs / "hours.wav", np.resize(samples, 2 * 3600 * sample_rate), sample_rate)
    usage = measure_command([*VOXFACTOR, "embed", model.resolve(), "hours.wav", "--out", "hours.npz"], inputs)
    report_target(f"embed two hours, in {usage.cpu_seconds:.0f} s of CPU", usage.peak_bytes / GIB, "GiB", maximum=1)


def format_costs(costs: list[tuple[float, int]]) -> str:
    seconds = " / ".join(f"{seconds:.2f}" for seconds, _ in costs)
    return f"{seconds:>15}{' / '.join(f'{size / MIB:.0f}' for _, size in costs):>11}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--baseline", nargs=2, type=Path, metavar=("CHECKOUT", "MODEL"))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="Include the commands whose outputs these read.")
    parser.add_argument("--interface", help=argparse.SUPPRESS)  # In a subprocess, `corpus` is the prepared inputs.
    options = parser.parse_args()
    if options.interface:
        costs = measure_commands(options.interface, options.corpus, str(options.model), options.only)
        (options.corpus / "costs.json").write_text(json.dumps(costs))
        return
    commands = {name: item for name, item in define_commands(1, "").items() if name in (options.only or [name])}
    versions = {"": (Path(__file__).parents[1], options.model), "baseline": options.baseline}
    columns = {}
    with tempfile.TemporaryDirectory() as directory:
        for scale in SCALES:
            write_inputs(options.corpus, Path(directory, str(scale)), scale)
        for interface, (version, paths) in product(("Python", "Shell"), versions.items()):  # Python fills Numba's cache
            if paths:
                checkout, model = (path.resolve() for path in paths)
                names = [name for name, item in commands.items() if item.in_baseline or not version]
                arguments = [__file__, directory, model, "--interface", interface, "--only", *names]
                environment = os.environ | {"PYTHONPATH": str(checkout / "pipeline")}
                process = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
                if process.returncode:
                    sys.exit(process.stderr[-3000:])
                columns[f"{interface} {version}".strip()] = json.loads(Path(directory, "costs.json").read_text())
        if "embed, long" in commands:
            check_long_recording(options.model, Path(directory))
    for name, maximum in {"help": 0.3, "verify": 2}.items():
        if name in commands:
            report_target(f"{name}, from a shell", columns["Shell"][name][0][0], "s", maximum=maximum)
    print(f"{'small / large':18}", *(f"{title + ', s':>20}{'MiB':>6}" for title in columns))
    for name in commands:
        print(f"{name:18}", *(format_costs(column.get(name, [])) for column in columns.values()))


if __name__ == "__main__":
    main()
