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
redis: rediss://redis.internal:6379

# The link between gateways and vmhosts is encrypted with cluster.key. To use your own authority instead:
# cluster_tls:
#   cert_file: /etc/berth/cluster.crt
#   key_file: /etc/berth/cluster-tls.key
#   ca_file: /etc/berth/cluster-ca.crt

# Prometheus metrics ask for no token, so keep this address private.
metrics_listen: 127.0.0.1:9464
otlp_endpoint: http://127.0.0.1:4318
trace_percent: 10

# Gateway. Leave tls out if a proxy in front has the certificate.
tls:
  cert_file: /etc/berth/gateway.crt
  key_file: /etc/berth/gateway-tls.key
listen: 0.0.0.0:7681
allowed_origins:
  - https://app.example.com

# Point *.example.net at the gateways, and have their certificate cover it. Serve nothing else from that domain.
previews:
  domain: example.net
  scheme: https

# When stopping, fail /readyz for this long first, so that the load balancer turns away.
shutdown_delay: 10s

# vmhost.
vmhost_listen: 0.0.0.0:7682

# The credentials come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
bucket: s3://berth/production?endpoint=https://s3.example.com
cache: /var/cache/berth
cache_mib: 102400

# pip, npm, apt, go and cargo are offline in a cluster until this is set.
packages:
  mode: allowed

# Machines that wait, ready, for each template and size in use.
pool_size: 4

# Offer only this runtime, and fail without working KVM. Leave it out to offer each that works, gVisor included.
driver: firecracker

# Give the vmhost at least this long to stop: it is storing its sessions.
drain_timeout: 5m
