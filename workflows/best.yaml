# The recipe that makes the fewest errors. `voxfactor init` writes it for your own data.
# Set VOXFACTOR_CORPUS to the prepared corpus.
catalog: ../data_catalog.yaml
keep_features: false  # Halves the store. Set it to true while you tune the UBM.

noises:
  crowd: {kind: crowd, data: reference-train, voices: 40, count: 10}
  machines: {kind: machines, count: 40, seconds: 20}
copies:
  hum: {kind: noise, noise: reference-hum, snr_db: {min: 3, max: 18}}
  crowd: {kind: noise, noise: crowd, snr_db: {min: 3, max: 18}}
  machines: {kind: noise, noise: machines, snr_db: {min: 3, max: 18}}
  loud-hum: {kind: noise, noise: reference-hum, snr_db: {min: 3, max: 10}}
  loud-crowd: {kind: noise, noise: crowd, snr_db: {min: 3, max: 10}}
  loud-machines: {kind: noise, noise: machines, snr_db: {min: 3, max: 10}}
  soft-hum: {kind: noise, noise: reference-hum, snr_db: {min: 10, max: 18}}
  soft-crowd: {kind: noise, noise: crowd, snr_db: {min: 10, max: 18}}
  soft-machines: {kind: noise, noise: machines, snr_db: {min: 10, max: 18}}
lists:
  train: {data: reference-train, copies: [clean, hum, crowd, machines]}
evaluations:
  dev: reference-dev
  eval: reference-eval

ubm: {components: 256, model: {kind: ml-afa, factors: 48}}
extractor: {rank: 200}
back_end:
  steps: [centre, length-norm]
  scorer: {kind: plda, shrinkage: 0.3, enrolment: exact}
enrolment:
  copies: [hum, crowd, machines, loud-hum, loud-crowd, loud-machines, soft-hum, soft-crowd, soft-machines]
  snr_db: [13, 30]

# Four front ends that make different mistakes. docs/results.md says what each step is worth.
systems:
  floored:
    front_end: {mfcc: {floor: 0.05}}
  centred:
    front_end: {vad: energy, normalisation: mean}
  levelled:
    front_end: {vad: energy, normalisation: level, mfcc: {delta_order: 1}}
    ubm: {model: {factors: 32}}
  linear:
    front_end: {vad: energy, normalisation: mean, mfcc: {knee: 1000000}}
fusions:
  best:
    systems: [floored, centred, levelled, linear]
    calibration: {train: dev, quality: [duration, snr]}
