# A Dask cluster that is already running with TLS. Without TLS, `--scheduler ADDRESS` is enough.
kind: attached
scheduler_file: ~/dask/scheduler.json     # or `address: tls://HOST:8786`
tls_ca_file: ~/dask/ca.pem
tls_cert: ~/dask/client.pem
tls_key: ~/dask/client.key
