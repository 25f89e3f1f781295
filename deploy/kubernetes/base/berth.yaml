# The settings of every pod. Redis, the bucket and the keys come from Secrets.

log_format: json
metrics_listen: 0.0.0.0:9464

listen: 0.0.0.0:7681

vmhost_listen: 0.0.0.0:7682

# No driver is named: new sessions get gVisor, and those that QEMU stored still wake.

# Keep these within the pod's memory and ephemeral storage. The default capacity goes by the node's memory.
capacity_mib: 6144
cache_mib: 10240

# Keep terminationGracePeriodSeconds longer than this.
drain_timeout: 5m
