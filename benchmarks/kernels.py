"""Time the kernels at the paper's size (M = 1024, d = 60, R = 600, 28 s recordings), and Kaldi's on the same frames."""

import shutil
from pathlib import Path

import kaldi_recipe
import numpy as np
from measuring import measure_cpu_seconds, report_target
from threadpoolctl import threadpool_limits

from voxfactor.audio import Clip, read_audio
from voxfactor.features import FrontEnd
from voxfactor.ivectors import Subspace, TotalVariability
from voxfactor.kernels.packed import get_packed_size
from voxfactor.mixtures import MlAfa, Ubm

COMPONENT_COUNT, DIMENSION, RANK = 1024, 60, 600
FRAMES_PER_RECORDING, RECORDING_COUNT = 2800, 64
OFFSETS = np.arange(RECORDING_COUNT + 1) * FRAMES_PER_RECORDING
QUICK_UBM_SETTINGS = {"components": COMPONENT_COUNT, "keep_frames": (1, 1), "iterations": (1, 2), "refinements": 1}
BATCH_COUNT = 8  # Repetitions of the recordings, for voxfactor's extractor.
KALDI_REPEAT_COUNT = 6  # Repetitions for Kaldi, so that the variance of its set-up time does not dominate.


def measure_matmul_flops() -> float:
    """Return the floating-point operations per CPU second of a float32 matrix product."""
    square = np.ones((2000, 2000), np.float32)
    return 2 * 2000**3 / measure_cpu_seconds(lambda: square @ square, repeat_count=5)


@threadpool_limits.wrap(limits=1)
def main(corpus: Path, directory: Path) -> None:
    frames = load_corpus_frames(corpus)
    diagonal, afa = Ubm(**QUICK_UBM_SETTINGS).fit(frames), Ubm(model=MlAfa(), **QUICK_UBM_SETTINGS).fit(frames)
    batches = [diagonal.compute_statistics(frames, OFFSETS)] * BATCH_COUNT
    extractor = Subspace.initialise_randomly(COMPONENT_COUNT, DIMENSION, RANK, seed=0).to_extractor()
    trainer = TotalVariability(rank=RANK).make_trainer(COMPONENT_COUNT, DIMENSION)
    extractor.transform(*batches[0])
    accumulator = trainer.accumulate(extractor, batches[:1])

    # Kaldi and voxfactor are both timed without their one-time set-up.
    e_step_seconds = measure_cpu_seconds(lambda: trainer.accumulate(extractor, batches * 2), 2)
    e_step_seconds -= measure_cpu_seconds(lambda: trainer.accumulate(extractor, batches), 2)
    recording_count = BATCH_COUNT * RECORDING_COUNT
    product_operations = 2 * COMPONENT_COUNT * (get_packed_size(RANK) + DIMENSION * RANK)
    selection_operations = 2 * COMPONENT_COUNT * (2 * DIMENSION + 1)
    voxfactor_costs = {  # seconds and floating-point operations, for each frame, recording or step
        "alignment": (
            measure_cpu_seconds(lambda: diagonal.compute_statistics(frames, OFFSETS), 10) / len(frames),
            selection_operations,
        ),
        "AFA alignment": (
            measure_cpu_seconds(lambda: afa.compute_statistics(frames, OFFSETS), 10) / len(frames),
            selection_operations + afa.pruning.shortlist * DIMENSION**2,
        ),
        "E-step": (e_step_seconds / recording_count, 2 * product_operations + RANK**3),
        "M-step": (
            measure_cpu_seconds(lambda: trainer.update(extractor, accumulator)),
            COMPONENT_COUNT * RANK**2 * (RANK / 3 + 4 * DIMENSION),
        ),
        "extraction": (
            measure_cpu_seconds(lambda: extractor.transform_batches(batches)) / recording_count,
            product_operations + RANK**3 / 3,
        ),
    }
    kaldi_seconds = _measure_kaldi(frames, diagonal.mixture, directory) if shutil.which("ivector-extract") else {}

    matmul_flops = measure_matmul_flops()
    print(
        f"\nKernels at M = {COMPONENT_COUNT}, R = {RANK}; "
        f"float32 matrix products run at {matmul_flops / 1e9:.0f} GFLOP/s"
    )
    print(f"{'':16}{'Kaldi, ms':>12}{'voxfactor, ms':>15}{'fraction of that rate':>23}")
    for name, (seconds, operations) in voxfactor_costs.items():
        kaldi = f"{1e3 * kaldi_seconds[name]:.4g}" if name in kaldi_seconds else ""
        print(f"{name:16}{kaldi:>12}{1e3 * seconds:15.4g}{operations / seconds / matmul_flops:23.0%}")
    report_target(
        "AFA alignment against the diagonal's time",
        voxfactor_costs["AFA alignment"][0] / voxfactor_costs["alignment"][0],
        "×",
        maximum=2,
    )
    for name, minimum in {"alignment": 1.5, "E-step": 9, "M-step": 20, "extraction": 15}.items():
        if kaldi_seconds:
            report_target(
                f"{name}, against Kaldi", kaldi_seconds[name] / voxfactor_costs[name][0], "×", minimum=minimum
            )


def load_corpus_frames(corpus: Path) -> np.ndarray:
    """Return features of the training corpus, repeated or truncated to the benchmark's frame count."""
    front_end, utterance_frames = FrontEnd(), []
    for line in (corpus / "train_multi/wav.scp").read_text().splitlines()[::20]:
        utterance_frames.append(front_end.extract(read_audio(Clip(line.split(maxsplit=1)[1]), front_end.rate)).frames)
    return np.resize(np.concatenate(utterance_frames), (RECORDING_COUNT * FRAMES_PER_RECORDING, DIMENSION))


def _measure_kaldi(frames: np.ndarray, mixture, directory: Path) -> dict[str, float]:
    def format_matrix(values: np.ndarray) -> str:
        return "[ " + "\n".join(" ".join(f"{value:.7g}" for value in row) for row in np.atleast_2d(values)) + " ]\n"

    def run_timed(script: str) -> float:
        return kaldi_recipe.run_script(script, directory).cpu_seconds

    directory.mkdir(parents=True)
    (directory / "frames.txt").write_text(
        "".join(
            f"r{index:03} {format_matrix(recording)}"
            for index, recording in enumerate(np.split(frames, RECORDING_COUNT))
        )
    )
    parameters = {
        "WEIGHTS": mixture.weights,
        "MEANS_INVVARS": mixture.means / mixture.variances,
        "INV_VARS": 1 / mixture.variances,
    }
    (directory / "ubm.txt").write_text(
        "<DiagGMM> "
        + "".join(f"<{token}> {format_matrix(values)}" for token, values in parameters.items())
        + "</DiagGMM>\n"
    )
    run_timed(f"""copy-feats ark:frames.txt ark,scp:frames,all.scp
        for n in $(seq {KALDI_REPEAT_COUNT}); do sed "s/^/$n/" all.scp; done > many.scp
        head -n 1 many.scp > one.scp
        gmm-global-copy ubm.txt ubm
        gmm-global-to-fgmm ubm - | ivector-extractor-init --use-weights=false --ivector-dim={RANK} - extractor""")

    def measure_per_recording(command: str) -> float:
        single_seconds = min(run_timed(command.format("scp:one.scp")) for _ in range(2))
        return (run_timed(command.format("scp:many.scp")) - single_seconds) / (KALDI_REPEAT_COUNT * RECORDING_COUNT - 1)

    return {
        "alignment": measure_per_recording(f"{kaldi_recipe.ALIGN} ubm {{}} ark:posteriors") / FRAMES_PER_RECORDING,
        "E-step": measure_per_recording(f"{kaldi_recipe.ACCUMULATE} extractor {{}} ark,s,cs:posteriors sums"),
        "extraction": measure_per_recording(f"{kaldi_recipe.EXTRACT} extractor {{}} ark,s,cs:posteriors ark:vectors"),
        "M-step": run_timed(f"{kaldi_recipe.ESTIMATE} --gaussian-min-count=1 extractor sums /dev/null"),
    }
