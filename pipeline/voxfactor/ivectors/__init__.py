"""I-vectors: the total variability model and its training."""

from voxfactor.ivectors.extractor import IvectorExtractor
from voxfactor.ivectors.subspace import Subspace, SubspaceTrainer
from voxfactor.ivectors.training import ExtractorTrainer, TotalVariability

__all__ = ["ExtractorTrainer", "IvectorExtractor", "Subspace", "SubspaceTrainer", "TotalVariability"]
