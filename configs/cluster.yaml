# Gateways and vmhosts on several machines. One file serves both:
#
#   berth gateway --config cluster.yaml
#   berth vmhost --config cluster.yaml --advertise vm1.internal:7682
#
# Copy the key files into DATA/keys before the first start: token.key and cluster.key
# on each gateway, cluster.key and master.key on each vmhost.

# Each vmhost needs a data folder of its own.
data: /var/lib/berth
log_format: json

# To keep a password out of this file, set BERTH_REDIS instead.
redis: redis://redis.internal:6379

# Gateway. It speaks plain HTTP, so put a TLS proxy in front.
listen: 0.0.0.0:7681
allowed_origins:
  - https://app.example.com

# vmhost. Its link to gateways is authenticated but not encrypted: keep it on a private network.
vmhost_listen: 0.0.0.0:7682

# The credentials come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
bucket: s3://berth/production?endpoint=https://s3.example.com
cache: /var/cache/berth

# Naming the driver makes a host without working KVM fail, rather than emulate.
driver: firecracker

# Give the vmhost at least this long to stop: it is storing its sessions.
drain_timeout: 5m
