"""PyTorch on a CUDA GPU. No method except `to_host` waits for the GPU, so reading and computing overlap."""

import numpy as np
import torch
from array_api_compat import torch as torch_namespace

from voxfactor.kernels.array_library import Array, ArrayLibrary


class CudaLibrary(ArrayLibrary):
    """The process's current GPU. Transfers use page-locked host memory, which PyTorch caches."""

    def __init__(self) -> None:
        super().__init__(torch_namespace, torch.device("cuda"))
        torch.set_float32_matmul_precision("highest")  # Disables TF32.

    def to_device(self, array: np.ndarray) -> Array:
        """Transfer `array` in its own type, and convert it on the GPU."""
        tensor = self._transfer_array(array)
        return tensor.float() if tensor.is_floating_point() else tensor

    def to_device_float64(self, array: np.ndarray) -> Array:
        """Transfer `array` in its own type, and convert it on the GPU."""
        return self._transfer_array(array).double()

    def to_host(self, array: Array) -> np.ndarray:
        """Wait for `array`, and return it in page-locked memory."""
        return torch.empty(array.shape, dtype=array.dtype, pin_memory=True).copy_(array).numpy()

    def find_largest(self, rows: Array, count: int) -> Array:
        """Select without sorting."""
        return torch.topk(rows, count, sorted=False).indices

    def scatter_columns(self, values: Array, columns: Array, column_count: int) -> Array:
        """Write only the given elements."""
        return self.allocate_zeros(len(values), column_count).scatter_(1, columns, values)

    def invert_cholesky(self, matrices: Array) -> Array:
        """Use a triangular solve, and keep the error check on the GPU."""
        factors, statuses = torch.linalg.cholesky_ex(matrices)
        identity = torch.eye(matrices.shape[1], device=self.device)
        inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
        return inverses.masked_fill((statuses != 0)[:, None, None], torch.nan)

    def _transfer_array(self, array: np.ndarray) -> Array:
        staging = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
        staging.numpy()[...] = array
        return staging.to(self.device, non_blocking=True)
