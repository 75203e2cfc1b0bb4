# Where data is, and what form it has; docs/data.md describes every kind and option.
# An entry is read only when a workflow uses it, so set only the variables that you need.

data:
  # The reference corpus: Kaldi directories under ${VOXFACTOR_CORPUS}.
  reference-train: {kind: kaldi, path: "${VOXFACTOR_CORPUS}/train"}
  reference-train-multi: {kind: kaldi, path: "${VOXFACTOR_CORPUS}/train_multi"}
  reference-dev-enrol: {kind: kaldi, path: "${VOXFACTOR_CORPUS}/dev/enrol"}
  reference-dev-test: {kind: kaldi, path: "${VOXFACTOR_CORPUS}/dev/test"}
  reference-eval-enrol: {kind: kaldi, path: "${VOXFACTOR_CORPUS}/eval/enrol"}
  reference-eval-test: {kind: kaldi, path: "${VOXFACTOR_CORPUS}/eval/test"}

  # The same, with each session's utterances joined into one recording.
  reference-train-sessions: {kind: merge, of: reference-train, join: session}
  reference-dev-enrol-sessions: {kind: merge, of: reference-dev-enrol, join: session}
  reference-dev-test-sessions: {kind: merge, of: reference-dev-test, join: [session, condition]}
  reference-eval-enrol-sessions: {kind: merge, of: reference-eval-enrol, join: session}
  reference-eval-test-sessions: {kind: merge, of: reference-eval-test, join: [session, condition]}

  # LibriSpeech as it unpacks: ${LIBRISPEECH} holds SPEAKERS.TXT and the subsets.
  librispeech-train: {kind: librispeech, path: "${LIBRISPEECH}/train-clean-100"}
  librispeech-dev: {kind: librispeech, path: "${LIBRISPEECH}/dev-clean"}
  librispeech-test: {kind: librispeech, path: "${LIBRISPEECH}/test-clean"}

  # NIST's evaluations, under ${NIST_DATA}; docs/data.md shows what goes where.
  nist-train:
    kind: nist
    lists: ${NIST_DATA}/train.csv
    audio: ${NIST_DATA}/discs
    interviewer: &interviewer {channel: B, where: {style: interview}}
  sre12-enrol:
    kind: nist
    lists:
      - ${NIST_DATA}/sre12/NIST_SRE12_target_speaker_2_files_map.v2.1.txt
      - ${NIST_DATA}/sre12/NIST_SRE12_evaluation_release_target_speaker_2_files_map.v3.txt
    metadata:
      - path: ${NIST_DATA}/sre12/NIST_SRE12_target_speaker_speakertable.v2.csv
        columns: {speaker: 1, gender: 2}
      - path: ${NIST_DATA}/sre12/NIST_SRE12_evaluation_release_target_speaker_speakertable.v3.csv
        columns: {speaker: 1, gender: 2}
    audio: ${NIST_DATA}/discs
    interviewer: *interviewer
  sre12-train:  # SRE12 lets a system train on its target speakers; the column `corpus` tells them from the rest
    kind: merge
    of: [sre12-enrol, nist-train]
    speakers: same
  sre12-test:
    kind: nist
    keys: ${NIST_DATA}/sre12/trial_key.csv
    audio: ${NIST_DATA}/discs
    interviewer: *interviewer
  sre10-enrol:
    kind: nist
    lists: ${NIST_DATA}/sre10/train/coreext.trn
    audio: ${NIST_DATA}/discs
  sre10-test:
    kind: nist
    keys: ${NIST_DATA}/sre10/keys/coreext-coreext.trialkey.csv
    audio: ${NIST_DATA}/discs

noises:
  reference-hum: {path: "${VOXFACTOR_CORPUS}/noise"}
  nist-hvac-train: {path: "${NIST_DATA}/hvac", share: [0, 0.5]}
  nist-hvac-test: {path: "${NIST_DATA}/hvac", share: [0.5, 1]}

trials:
  reference-dev:
    path: ${VOXFACTOR_CORPUS}/dev/trials
    enrol: reference-dev-enrol
    test: reference-dev-test
    conditions: condition
  reference-eval:
    path: ${VOXFACTOR_CORPUS}/eval/trials
    enrol: reference-eval-enrol
    test: reference-eval-test
    conditions: condition
  reference-dev-sessions:
    kind: rule
    enrol: reference-dev-enrol-sessions
    test: reference-dev-test-sessions
    same: gender
    conditions: condition
  reference-eval-sessions:
    kind: rule
    enrol: reference-eval-enrol-sessions
    test: reference-eval-test-sessions
    same: gender
    conditions: condition

  # Four utterances of each speaker's first chapter, against the other chapters.
  librispeech-dev: &librispeech
    kind: rule
    enrol: librispeech-dev
    test: librispeech-dev
    enrol_sessions: 1
    enrol_utterances: 4
    same: gender
  librispeech-test:
    <<: *librispeech
    enrol: librispeech-test
    test: librispeech-test

  sre12:  # with the key's five common conditions
    path: ${NIST_DATA}/sre12/trial_key.csv
    enrol: sre12-enrol
    test: sre12-test
    same_gender: true
  sre10:  # extended trials, common condition 5: telephone speech
    path: ${NIST_DATA}/sre10/keys/coreext-coreext.trialkey.csv
    enrolment: ${NIST_DATA}/sre10/train/coreext.trn
    enrol: sre10-enrol
    test: sre10-test
    only: c5
    same_gender: true
