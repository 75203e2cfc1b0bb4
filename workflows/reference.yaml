# Four background models on the reference corpus, with Hasan and Hansen's front end and back end.
# Set VOXFACTOR_CORPUS to the prepared corpus.
catalog: ../data_catalog.yaml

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
calibration: {train: dev}

systems:
  gmm-diag:
    ubm: {model: diagonal}
  gmm-full:
    ubm: {model: full}
  afa-iso:
    ubm: {model: {kind: ml-afa, residual: isotropic, factors: 48}}
  afa-diag:
    ubm: {model: {kind: ml-afa, residual: diagonal, factors: 48}}
