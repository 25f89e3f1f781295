# One computer:  berth up --config configs/local.yaml
# `berth up` needs no file at all. docs/reference/configuration.md has every setting.

# Loopback only. For any other address, set tls as in cluster.yaml.
listen: 127.0.0.1:7681

# Lets a page on your own development server use the API and the sockets.
allowed_origins:
  - http://localhost:5173

# Stay awake for longer than the default minute.
idle_timeout: 5m

# What a session gets unless it asks.
limits:
  memory_mib: 2048
  disk_mib: 20480

# Where a session may connect unless it has a list of its own. Package registries need no entry.
network:
  - github.com
  - "*.githubusercontent.com"

# Delete a session that has slept for 30 days. By default it is kept for ever.
paused_retention: 720h
