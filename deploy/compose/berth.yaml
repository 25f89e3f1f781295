# The settings of the gateway and the vmhosts in docker-compose.yml.
# The passwords of Redis and the bucket come from keys.sh, as variables.

listen: 0.0.0.0:7681

vmhost_listen: 0.0.0.0:7682
bucket: s3://berth?endpoint=http://seaweedfs:8333&region=us-east-1

# No driver is named: new sessions get gVisor, and those that QEMU stored still wake.

# For each vmhost. The default would give each twice the whole computer's memory. Keep mem_limit above it.
capacity_mib: 8192
cache_mib: 8192

# Keep stop_grace_period longer than this.
drain_timeout: 2m

# pip, npm, apt, go and cargo work in sessions, as with `berth up`.
packages:
  mode: allowed
