# /etc/berth/gateway.yaml, with mode 0600: it holds a password.

redis: redis://:PASSWORD@redis.internal:6379
log_format: json
metrics_listen: 127.0.0.1:9464

# For a reverse proxy on this host.
listen: 127.0.0.1:7681
previews:
  domain: preview.example.net
  scheme: https
