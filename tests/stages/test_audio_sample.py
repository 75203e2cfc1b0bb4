from pathlib import Path

from voxfactor.stages.audio_sample import sample_audio_paths


def test_sample_has_only_audio_that_is_still_to_be_read(study):
    def sample_missing_steps(*overrides):
        experiment = study.plan_experiment(*overrides)
        return sample_audio_paths(experiment.plan.get_missing_steps(experiment.get_target_blocks()))

    assert sample_missing_steps("extractor.rank=10") == []
    paths = sample_missing_steps("blocks.utterances=4")
    assert {Path(path).parent.parent.name for path in paths} == {"train", "dev", "eval"}
    assert len(paths) <= 16
