"""The removal of a run's temporary blocks from a store that other runs may share."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from voxfactor.errors import StoreError
from voxfactor.store import Block, Store


class TemporaryBlocks:
    """Blocks that the run in `run_directory` removes after use, unless another run has registered them.

    `sizes` contains the estimated size in bytes of each.
    """

    def __init__(self, sizes: Mapping[Block[Any], float], store: Store, run_directory: Path) -> None:
        self._sizes, self._store, self._run_directory = sizes, store, run_directory
        self._references_version: object = None
        self._removable_sizes: dict[Block[Any], float] = {}

    def get_removable_sizes(self) -> dict[Block[Any], float]:
        """Return the sizes of the blocks that no other run refers to now. It is empty if that cannot be determined."""
        if not self._sizes:
            return {}
        try:
            version = self._store.get_references_version()
            if version != self._references_version:
                names = self._store.read_other_references(self._run_directory)
                self._removable_sizes = {block: size for block, size in self._sizes.items() if block.name not in names}
                self._references_version = version
        except (OSError, StoreError):
            return {}
        return self._removable_sizes

    def remove_blocks(self, blocks: Iterable[Block[Any]]) -> None:
        """Remove those of `blocks` that are removable. One that cannot be deleted is left for `voxfactor clean`."""
        for block in self.get_removable_sizes().keys() & blocks:
            with suppress(OSError):
                block.path.unlink()

    def finish_run(self, blocks: Iterable[Block[Any]]) -> None:
        """Register the run's `blocks` without the temporary ones, and remove those that are still stored.

        Registering comes first, so that of concurrent runs, the last to finish removes the blocks that they share.
        """
        self._store.register_run(self._run_directory, (block for block in blocks if block not in self._sizes))
        self.remove_blocks(self._sizes)
