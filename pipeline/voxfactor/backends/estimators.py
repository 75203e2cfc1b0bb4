"""Base classes for the settings of steps and scorers, which select the training lists and the speaker labels."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, ClassVar, Generic, TypeVar

from voxfactor.arrays import Ints
from voxfactor.backends.clustering import Clustering, cluster_speakers
from voxfactor.backends.sample import Sample, estimate_covariance_bytes
from voxfactor.backends.speaker_moments import estimate_moments_bytes
from voxfactor.config.base import KindShorthand, Settings
from voxfactor.errors import DataError, format_suggestion

Trained = TypeVar("Trained")


class BaseEstimator(Settings):
    """Settings that read one or more training lists."""

    kind: str
    train: str | None = None
    """The training list, if it differs from the back end's `train`."""

    def get_training_lists(self, default_list: str) -> dict[str, bool]:
        """Return, for each list that `fit` reads, whether it needs speaker labels."""
        return {self.train or default_list: False}

    def estimate_memory(self, shape: tuple[int, int], speakers: Ints | None) -> int:
        """Return the bytes that `fit` needs for a `BlockedSample`, apart from its current block and its labels.

        The default is for an estimator that needs all vectors at once.
        """
        return 3 * 4 * shape[0] * shape[1]

    @contextmanager
    def open_list(self, samples: Mapping[str, Sample], name: str) -> Iterator[Sample]:
        """Yield the list `name`. A DataError in the `with` block gets this estimator and the list as its location."""
        try:
            if name not in samples:
                raise DataError("unknown_name", "", f"there is no such list{format_suggestion(name, samples)}")
            if not samples[name].has_distinct_vectors():
                raise DataError(
                    "identical_vectors", "", "the list has no two vectors that differ; use a list of many recordings"
                )
            yield samples[name]
        except DataError as error:
            raise error.prefix_location(f'{self.kind}, on the list "{name}"') from None


class Estimator(BaseEstimator, Generic[Trained]):
    """A step or scorer. A subclass that reads a single list defines `fit_sample`; any other overrides `fit`."""

    def fit(self, samples: Mapping[str, Sample], default_list: str) -> Trained:
        """Return the model fitted on `samples`, the lists by name. `default_list` is used if `train` is None."""
        with self.open_list(samples, self.train or default_list) as sample:
            return self.fit_sample(self.assign_labels(sample))

    def fit_sample(self, sample: Sample) -> Trained:
        """Return the model fitted on one training list."""
        raise NotImplementedError

    def assign_labels(self, sample: Sample) -> Sample:
        """Return `sample` with the speaker labels to train on."""
        return sample


class SupervisedEstimator(Estimator[Trained], Generic[Trained]):
    """A step or scorer that needs speaker labels."""

    speakers: Annotated[Clustering, KindShorthand] | None = None
    """`cluster` assigns pseudo-speakers by clustering, so that the list needs no labels."""

    def get_training_lists(self, default_list: str) -> dict[str, bool]:
        return {self.train or default_list: self.speakers is None}

    def assign_labels(self, sample: Sample) -> Sample:
        return (
            sample if self.speakers is None else Sample(sample.vectors, cluster_speakers(sample.vectors, self.speakers))
        )


class MomentsEstimator(SupervisedEstimator[Trained], Generic[Trained]):
    """A step or scorer that is fitted on `SpeakerMoments`, so that only clustering needs all vectors at once."""

    weights_utterances: ClassVar[bool] = False

    def estimate_memory(self, shape: tuple[int, int], speakers: Ints | None) -> int:
        if self.speakers is not None:
            return super().estimate_memory(shape, speakers)
        if speakers is None:  # A list for adaptation.
            return estimate_covariance_bytes(shape[1])
        moments_bytes = estimate_moments_bytes(speakers, shape[1], is_weighted=self.weights_utterances)
        return moments_bytes + estimate_covariance_bytes(shape[1])


class StatelessEstimator(Estimator[Trained], Generic[Trained]):
    """A step or scorer without trained parameters. `fit` returns an instance of `trained_type`."""

    trained_type: ClassVar[type]

    def get_training_lists(self, default_list: str) -> dict[str, bool]:
        return {}

    def fit(self, samples: Mapping[str, Sample], default_list: str) -> Trained:
        return self.trained_type()
