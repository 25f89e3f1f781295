# A vmhost for untrusted code from several tenants. Add the addresses from cluster.yaml.
# Run it as root: only then does each machine get a cgroup, and each Firecracker the jailer.
#
# No setting takes root away inside a guest. Ask for that when creating each session:
#   berth create --read-only-root --exportable /workspace/out

# Offer no other runtime. On a host without KVM, name gvisor.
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
  network_mib: 1024 # in all its life
  network_kib_per_second: 5120
  packages_mib: 2048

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
  network_mib: 4096
  network_kib_per_second: 20480
  packages_mib: 4096

# The most that an allow-list may have. A session still starts with nothing, and must give the port.
max_network: ["*:443"]

packages:
  mode: allowed
  registries: [pypi, npm]
  deny: ["npm:event-stream@3.3.6"]

# How much each tenant may have at once, and each of its users. There are no quotas by default.
quotas: { running: 50, stored: 1000, sockets: 500, creates_per_second: 10 }
user_quotas: { running: 5, stored: 50 }

# Masked in audit events and logs, beside each session's own secrets.
audit:
  redact:
    - "sk-[A-Za-z0-9]{20,}"

# Also the ttl of a session that asks for none.
max_ttl: 24h

# How long a deleted session's output can still be read.
output_retention: 24h

# Other ceilings for some tenants. `berth tenant set` gives these, and quotas, with no restart.
tenants:
  trial:
    max_limits: { vcpus: 1, memory_mib: 512, cpu_percent: 50 }
    max_ttl: 1h
    max_network: [] # nowhere
  research:
    max_limits: { vcpus: 8, memory_mib: 8192, cpu_percent: 800 }
    max_ttl: 720h
