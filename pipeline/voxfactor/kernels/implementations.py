"""The two implementations of `Kernels`, and the choice between them."""

from functools import cache
from threading import Lock

from voxfactor.devices import Device, check_device, get_device
from voxfactor.kernels import numba_gmm, numba_ivector
from voxfactor.kernels.array_library import ArrayLibrary
from voxfactor.kernels.cpu import CpuLibrary
from voxfactor.kernels.dense_gmm import DenseGmmKernels
from voxfactor.kernels.dense_ivector import DenseIvectorKernels
from voxfactor.kernels.interface import Kernels

_creation_lock = Lock()  # `cache` alone would let concurrent first calls create separate instances.


class NumbaKernels:
    """Sparse kernels, which are the fastest on a CPU."""

    accumulate_gmm = staticmethod(numba_gmm.accumulate_gmm)
    compute_statistics = staticmethod(numba_gmm.compute_statistics)
    accumulate_subspace = staticmethod(numba_ivector.accumulate_subspace)
    accumulate_extractor = staticmethod(numba_ivector.accumulate_extractor)
    extract_ivectors = staticmethod(numba_ivector.extract_ivectors)


class ArrayApiKernels(DenseGmmKernels, DenseIvectorKernels):
    """Dense kernels on any library that implements the array API standard."""

    def __init__(self, library: ArrayLibrary) -> None:
        DenseGmmKernels.__init__(self, library)
        DenseIvectorKernels.__init__(self, library)


def get_kernels() -> Kernels:
    """Return the kernels of the current device. Raise ClusterError if that device is absent."""
    with _creation_lock:
        return _create_kernels(get_device())


def get_array_library() -> ArrayLibrary:
    """Return the array library of the current device, which is NumPy on a CPU."""
    with _creation_lock:
        return _create_array_library(get_device())


@cache
def _create_kernels(device: Device) -> Kernels:
    return NumbaKernels() if device == "cpu" else ArrayApiKernels(_create_array_library(device))


@cache
def _create_array_library(device: Device) -> ArrayLibrary:
    check_device(device)
    match device:
        case "cpu":
            return CpuLibrary()
        case "numpy":
            return ArrayLibrary()
        case "cuda":
            from voxfactor.kernels.cuda import CudaLibrary

            return CudaLibrary()
