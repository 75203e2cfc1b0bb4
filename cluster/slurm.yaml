# Workers in SLURM jobs. `voxfactor submit WORKFLOW --cluster cluster/slurm.yaml --dry-run` shows the job scripts.
kind: slurm

allocation: separate     # one job for each node, or `single`: one job for all nodes, which starts workers with srun
jobs: 4                  # nodes to keep workers on
cores: 4                 # on each node, with one worker on each
memory: 4 GiB            # for each worker
walltime: "04:00:00"     # of each job; one that expires is replaced
max_queued: 16           # the most jobs that wait in the queue at once

# device: cuda           # needs the extra `gpu`
# gpus: 1                # on each node
# partition: compute
# account: my-project
# qos: normal
# interface: ib0         # the network between nodes
# scratch: $TMPDIR       # a directory on each node's own disk
# setup:                 # lines of shell that begin each job
#   - module load python/3.11
# directives:            # further options of sbatch
#   - --constraint=avx2
# omit_directives:       # options that the site rejects
#   - --mem

driver:                  # the driver's job under `voxfactor submit`; with `allocation: single`, only `memory` applies
  memory: 4 GiB
  walltime: "12:00:00"   # it hands over to a new job before this ends
