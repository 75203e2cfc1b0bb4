"""A sample of the recordings that steps read, with which a worker checks that it can see the audio."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from voxfactor.execution.keys import find_instances
from voxfactor.execution.plan import Step
from voxfactor.stages.partition import Partition

MAX_PATHS_PER_FILE_SYSTEM = 16


def sample_audio_paths(steps: Iterable[Step]) -> list[str]:
    """Return some usable audio files of `steps` from each file system, spread evenly over their sorted paths."""
    # The steps that read noise files have no inputs, and are not marked as reading audio.
    works = [step.work for step in steps if step.reads_audio or not step.inputs]
    paths_by_device = defaultdict(set)
    for partition in set(find_instances(works, Partition)):
        if (clips := partition.clips) is not None:
            for path in clips["path"].filter(clips["problem"].is_null() & ~clips["command"]).head(1):
                with suppress(OSError):  # The step that reads the file will report this.
                    paths_by_device[Path(path).parent.stat().st_dev].add(path)
    strides = {device: -(-len(paths) // MAX_PATHS_PER_FILE_SYSTEM) for device, paths in paths_by_device.items()}
    return [path for device, paths in paths_by_device.items() for path in sorted(paths)[:: strides[device]]]
