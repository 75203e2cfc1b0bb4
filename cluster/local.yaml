# Workers on this machine, as with no profile at all, but with limits of your own.
kind: local
workers: 2        # by default, one for each core
memory: 4 GiB     # for each worker; by default, an equal share
