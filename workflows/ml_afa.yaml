# Hasan and Hansen's study (IEEE/ACM TASLP, 2014) on the reference corpus: every system of their tables III to X.
# The corpus is small, so the genders train together and the models are smaller; sre12.yaml has the paper's sizes.
# Set VOXFACTOR_CORPUS to the prepared corpus.
catalog: ../data_catalog.yaml
resampling: {replicates: 1000}

noises:
  crowd: {kind: crowd, data: reference-train, voices: 40, count: 10}
copies:
  hum: {kind: noise, noise: reference-hum, snr_db: [6, 15]}
  crowd: {kind: noise, noise: crowd, snr_db: [6, 15]}
lists:
  train: {data: reference-train, copies: [clean, hum, crowd]}
evaluations:
  dev: reference-dev
  eval: reference-eval

ubm: {components: 256}
extractor: {rank: 200, iterations: 5}
back_end:
  steps: [centre, length-norm, {kind: lda, dimension: 150}]
  scorer: plda
enrolment: {copies: [hum, crowd]}
calibration: {train: dev, prior: 0.5}

systems:
  gmm-diag:
    ubm: {model: diagonal}
  gmm-full:
    ubm: {model: full}
  afa-iso-42-as-gmm:
    ubm: {model: {kind: ml-afa, residual: isotropic, factors: 42, as_gmm: true}}
  afa-diag-42-as-gmm:
    ubm: {model: {kind: ml-afa, residual: diagonal, factors: 42, as_gmm: true}}
  afa-iso-{factors}:
    ubm: {model: {kind: ml-afa, residual: isotropic}}
    sweep: {ubm.model.factors: [42, 48, 54]}
  afa-diag-{factors}:
    ubm: {model: {kind: ml-afa, residual: diagonal}}
    sweep: {ubm.model.factors: [42, 48, 54]}
  original-afa-{factors}:
    ubm: {model: original-afa}
    sweep: {ubm.model.factors: [48, 54]}
  afa-diag-variance-kept:  # not in the paper, which leaves a q for each component as future work
    ubm: {model: {kind: ml-afa, residual: diagonal, variance_kept: 0.97}}

# The paper fuses at a target prior of 0.001, near where C_primary is measured.
fusions:
  fusion-iso: &iso
    systems: [gmm-diag, gmm-full, afa-iso-48]
    calibration: {prior: 0.001}
  fusion-diag: &diag
    systems: [gmm-diag, gmm-full, afa-diag-48]
    calibration: {prior: 0.001}
  fusion-all: &all
    systems: [gmm-diag, gmm-full, afa-iso-48, afa-diag-48]
    calibration: {prior: 0.001}
  fusion-iso-compound: {<<: *iso, compound_llr: 0.5}
  fusion-diag-compound: {<<: *diag, compound_llr: 0.5}
  fusion-all-compound: {<<: *all, compound_llr: 0.5}
  gmm-diag-compound:  # the baseline as the paper reports it
    systems: gmm-diag
    calibration: {prior: 0.001}
    compound_llr: 0.5
