# Cumani, Plchot and Karafiát's study of MLLR transforms, on the reference corpus. It needs the `mllr` extra.
# Set VOXFACTOR_CORPUS to the prepared corpus. Both genders train together, and are reported apart.
catalog: ../data_catalog.yaml

noises:
  crowd: {kind: crowd, data: reference-train, voices: 40, count: 10}
copies:
  hum: {kind: noise, noise: reference-hum, snr_db: [6, 15]}
  crowd: {kind: noise, noise: crowd, snr_db: [6, 15]}
lists:
  train: {data: reference-train, copies: [clean, hum, crowd]}
  clean: reference-train
  noisy: {data: reference-train, copies: [hum, crowd]}
  some: {data: reference-train, copies: [clean, hum, crowd], balance: copy, limit: 3000}
evaluations:
  dev: {trials: reference-dev, by: gender}
  eval: {trials: reference-eval, by: gender}
  dev-sessions: {trials: reference-dev-sessions, by: gender}
  eval-sessions: {trials: reference-eval-sessions, by: gender}

mllr: {train: some}
calibration: {train: dev}

systems:
  # Table 1. Clean and noisy speech stand in for the paper's telephone and microphone lists.
  mllr-nap-svm:
    back_end:
      steps: [rank-norm, {kind: nap, directions: {clean: 20, noisy: 10}}]
      scorer: {kind: speaker-svm, train: some}
  mllr-pca-psvm:
    back_end:
      steps: [rank-norm, &pca {kind: pca, dimension: 400}, wccn]
      scorer: &psvm {kind: pairwise-svm, train: some}
  mllr-ica1-psvm:
    back_end:
      steps: [rank-norm, &ica1 {kind: ica, architecture: 1, dimension: 400}, wccn]
      scorer: *psvm
  mllr-ica2-psvm:
    back_end:
      steps: [rank-norm, &ica2 {kind: ica, architecture: 2, dimension: 400}, wccn]
      scorer: *psvm
  mllr-pca-plda:
    back_end:
      steps: [rank-norm, *pca, &lda {kind: lda, dimension: 250}, wccn, length-norm]
      scorer: &plda {kind: plda, speaker_factors: 150}
  mllr-ica1-plda:
    back_end: {steps: [rank-norm, *ica1, *lda, wccn, length-norm], scorer: *plda}
  mllr-ica2-plda:
    back_end: {steps: [rank-norm, *ica2, *lda, wccn, length-norm], scorer: *plda}

  ivector:
    mllr: null
    ubm: {components: 256, model: diagonal}
    extractor: {rank: 200, iterations: 5}
    back_end: {steps: [wccn, length-norm], scorer: *plda}

  # Figure 1: the reduction and its size, the size of LDA, and that of the speaker subspace.
  sweep:
    back_end: {steps: [rank-norm, *pca, *lda, wccn, length-norm], scorer: *plda}
    sweep:
      back_end.steps.1: [pca, {kind: ica, architecture: 1}, {kind: ica, architecture: 2}]
      back_end.steps.1.dimension: [200, 400]
      back_end.steps.2.dimension: [150, 250]
      back_end.scorer.speaker_factors: [100, 150]

# Table 2
fusions:
  fusion: [ivector, mllr-ica1-plda]
  fusion-psvm: [ivector, mllr-ica1-psvm]
