# A first experiment on real speech: LibriSpeech (Panayotov, Chen, Povey and Khudanpur, 2015; CC BY 4.0).
# Unpack train-clean-100, dev-clean and test-clean, and set LIBRISPEECH to the folder that holds them.
# It trains in generated noise, and tests in other generated noise, so nothing else is needed.
catalog: ../data_catalog.yaml

noises:
  machines: {kind: machines, count: 20}
  crowd: {kind: crowd, data: librispeech-train, voices: 40}
  unheard-machines: {kind: machines, count: 5}
  unheard-crowd: {kind: crowd, data: librispeech-train, voices: 40, count: 2}
copies:
  machines: {kind: noise, noise: machines, snr_db: [6, 15]}
  crowd: {kind: noise, noise: crowd, snr_db: [6, 15]}
  machines-6db: {kind: noise, noise: unheard-machines, snr_db: 6}
  crowd-6db: {kind: noise, noise: unheard-crowd, snr_db: 6}
lists:
  train: {data: librispeech-train, copies: [clean, machines, crowd]}
evaluations:
  dev: {trials: librispeech-dev, test_copies: [clean, machines-6db, crowd-6db]}
  test: {trials: librispeech-test, test_copies: [clean, machines-6db, crowd-6db]}

front_end: {rate: 16000}
ubm: {components: 512, keep_frames: [3, 90]}
extractor: {rank: 300}
back_end:
  steps: [centre, length-norm, {kind: lda, dimension: 150}]
  scorer: plda
calibration: {train: dev}

systems:
  gmm-diag:
    ubm: {model: diagonal}
  afa-diag:
    ubm: {model: {kind: ml-afa, residual: diagonal, factors: 48}}
fusions:
  fusion: [gmm-diag, afa-diag]
