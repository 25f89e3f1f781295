# One computer:  berth up --config configs/local.yaml
# `berth up` needs no file at all. docs/configuration.md has every setting.

# Loopback only. Berth speaks plain HTTP, so put a TLS proxy before any other address.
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
