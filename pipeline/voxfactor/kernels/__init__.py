"""The expensive operations of UBMs and i-vector extractors, for each device."""

from voxfactor.kernels.accumulators import ExtractorAccumulator, GmmAccumulator, SubspaceAccumulator
from voxfactor.kernels.implementations import get_array_library, get_kernels
from voxfactor.kernels.interface import Kernels, StatisticsBatch

__all__ = [
    "ExtractorAccumulator",
    "GmmAccumulator",
    "Kernels",
    "StatisticsBatch",
    "SubspaceAccumulator",
    "get_array_library",
    "get_kernels",
]
