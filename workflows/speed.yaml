# The job of Kaldi's i-vector recipe, for timing: `make bench` runs the two side by side.
# Set VOXFACTOR_CORPUS to the prepared corpus.
catalog: ../data_catalog.yaml
report: false

lists:
  train: reference-train-multi
evaluations:
  dev: reference-dev
  eval: reference-eval

ubm: {components: 256}
extractor: {rank: 200, iterations: 5}

systems:
  gmm-diag: {}
