# /etc/berth/vmhost.yaml, with mode 0600: it holds passwords.

redis: redis://:PASSWORD@redis.internal:6379
bucket: s3://KEY:SECRET@berth?endpoint=https://s3.example.com
log_format: json
metrics_listen: 127.0.0.1:9465

# This host's address on the private network.
vmhost_listen: 10.0.0.5:7682

# The only folders that berth-vmhost.service may write to.
data: /var/lib/berth
cache: /var/cache/berth

# The host offers every runtime that works on it, and never emulates a new session. To allow only one:
# driver: firecracker

# Keep TimeoutStopSec longer than this.
drain_timeout: 5m
