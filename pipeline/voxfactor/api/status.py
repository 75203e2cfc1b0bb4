"""The `status` command, and access to the artifacts that it lists."""

from pathlib import Path
from typing import TYPE_CHECKING

from voxfactor.api.paths import PathLike
from voxfactor.errors import StoreError, format_suggestion
from voxfactor.execution.status import RunStatus, read_status

if TYPE_CHECKING:
    import xarray


def status(run: PathLike) -> RunStatus:
    """Return the progress, the EM objectives and the failures of a run, during it or afterwards.

    Parameters
    ----------
    run : str or Path
        The run directory.

    Returns
    -------
    RunStatus
        The state of the run and of each of its artifacts.
    """
    return read_status(Path(run))


def open_artifact(run: PathLike, name: str) -> "xarray.Dataset":
    """Open the blocks that a run stored for one artifact.

    Parameters
    ----------
    run : str or Path
        The run directory.
    name : str
        One of the names that `voxfactor status` lists, such as "features gmm-diag".

    Returns
    -------
    xarray.Dataset
        The blocks of utterances or trials, concatenated lazily. For a model, its last checkpoint.
    """
    # `status` must start quickly, and needs neither xarray nor the numerical packages.
    from voxfactor.store.xarray import open_blocks
    from voxfactor.workflow.manifest import Manifest

    manifest = Manifest.load(Path(run))
    if name not in manifest.activities:
        raise StoreError("unknown_name", run, f'no artifact "{name}"{format_suggestion(name, manifest.activities)}')
    store = manifest.open_store(Path(run))
    blocks = [store.get_block(block_name) for block_name in manifest.activities[name]]
    if not all(block.path.exists() for block in blocks):
        if blocks[0].name in manifest.get_temporary_block_names():
            message = (
                f'"{name}" is not stored, because the workflow has `keep_features: false`; '
                "run it again with `--set keep_features=true`"
            )
            raise StoreError("file_not_found", store.directory, message)
        message = (
            f'blocks of "{name}" are missing: the run has not reached it, or `voxfactor clean` or another run with '
            "`keep_features: false` removed them"
        )
        raise StoreError("file_not_found", store.directory, message)
    return open_blocks(blocks)
