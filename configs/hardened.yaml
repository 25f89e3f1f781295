# A vmhost for untrusted code from several tenants. Add the addresses from cluster.yaml.
# Run it as root: only then does each Firecracker get the jailer and a cgroup.
#
# No setting takes root away inside a guest. Ask for that when creating each session:
#   berth create --read-only-root --exportable /workspace/out

# Never fall back to QEMU, or to emulation.
driver: firecracker

# The sum of memory_mib over the sessions that are awake. The default is twice the host's memory.
capacity_mib: 49152

idle_timeout: 30s
job_timeout: 5m

# What a session gets unless it asks.
limits:
  vcpus: 1
  memory_mib: 512
  disk_mib: 2048
  processes: 256
  output_bytes: 4194304
  cpu_percent: 100 # one core; a host without cgroups then refuses every session
  cpu_seconds: 300 # for each command
  file_mib: 256

# The most that a session may ask for.
max_limits:
  vcpus: 2
  memory_mib: 2048
  disk_mib: 10240
  processes: 1024
  output_bytes: 16777216
  cpu_percent: 200
  cpu_seconds: 1800
  file_mib: 1024

# Also the ttl of a session that asks for none.
max_ttl: 24h

# How long a deleted session's output can still be read.
output_retention: 24h

# Other ceilings for some tenants. They bound each session, not how many there are.
tenants:
  trial:
    max_limits: { vcpus: 1, memory_mib: 512, cpu_percent: 50 }
    max_ttl: 1h
  research:
    max_limits: { vcpus: 8, memory_mib: 8192, cpu_percent: 800 }
    max_ttl: 720h
