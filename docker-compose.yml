# A cluster on one computer, with no root, no capabilities and no KVM. docs/guide/hosting.md has the rest.
#
#   docker compose up --build --wait
#   docker compose exec gateway berth token
#
# Its sessions run in gVisor. For microVMs, see deploy/compose/firecracker.yml.
name: berth

x-confined: &confined
  user: "1000:1000"
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  restart: unless-stopped

x-berth: &berth
  <<: *confined
  image: berth:local
  pull_policy: never # the service keys builds it
  platform: linux/amd64

x-vmhost: &vmhost
  <<: *berth
  command: [vmhost]
  # gVisor makes a user namespace and mounts in it, which Docker's own two profiles refuse.
  # A host that restricts user namespaces needs one step more, which `berth doctor` in a vmhost names.
  security_opt:
    - no-new-privileges
    - seccomp=./deploy/seccomp.json
    - apparmor=unconfined
  # Only root could give each session a cgroup, so these hold them all together. Keep the memory above capacity_mib.
  mem_limit: 10g
  pids_limit: 32768
  networks: [default, directory, storage]
  stop_grace_period: 2m30s
  healthcheck:
    # A vmhost answers nothing until it can run sessions. Then it refuses this request for its lack of TLS, which will do.
    test: [CMD, curl, -sS, --noproxy, "*", -o, /dev/null, "http://127.0.0.1:7682/"]
    interval: 10s
    timeout: 5s
    start_period: 15m

services:
  gateway:
    <<: *berth
    command: [gateway]
    environment:
      BERTH_CONFIG: /etc/berth/berth.yaml
    ports: ["127.0.0.1:7681:7681"]
    networks: [default, directory]
    volumes:
      - ./deploy/compose/berth.yaml:/etc/berth/berth.yaml:ro
      - gateway-keys:/var/lib/berth/keys:ro
    depends_on:
      redis: { condition: service_healthy }
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:7681/readyz"]
      interval: 10s
      timeout: 5s
      start_period: 15m

  vmhost-1:
    <<: *vmhost
    environment:
      BERTH_CONFIG: /etc/berth/berth.yaml
      BERTH_VMHOST_NAME: vmhost-1
      BERTH_VMHOST_ADVERTISE: vmhost-1:7682
    volumes:
      - ./deploy/compose/berth.yaml:/etc/berth/berth.yaml:ro
      - vmhost-1:/var/lib/berth
      - vmhost-keys:/var/lib/berth/keys:ro
    depends_on:
      redis: { condition: service_healthy }
      seaweedfs: { condition: service_healthy }

  vmhost-2:
    <<: *vmhost
    environment:
      BERTH_CONFIG: /etc/berth/berth.yaml
      BERTH_VMHOST_NAME: vmhost-2
      BERTH_VMHOST_ADVERTISE: vmhost-2:7682
    volumes:
      - ./deploy/compose/berth.yaml:/etc/berth/berth.yaml:ro
      - vmhost-2:/var/lib/berth
      - vmhost-keys:/var/lib/berth/keys:ro
    depends_on:
      # So that only one of them stores the template.
      vmhost-1: { condition: service_healthy }

  keys:
    <<: *berth
    build: { context: ., dockerfile: deploy/Dockerfile }
    entrypoint: [sh, /keys.sh]
    command: [/keys]
    restart: "no"
    network_mode: none
    volumes:
      - ./deploy/compose/keys.sh:/keys.sh:ro
      - gateway-keys:/keys/gateway
      - vmhost-keys:/keys/vmhost
      - store-keys:/keys/stores

  redis:
    <<: *confined
    image: redis:7.2-alpine
    # It holds nothing that has to last.
    command: [redis-server, /keys/redis.conf, --save, "", --appendonly, "no"]
    networks: [directory]
    volumes: ["store-keys:/keys:ro"]
    depends_on:
      keys: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /keys/redis.key) redis-cli ping | grep -q PONG"]
      interval: 5s

  seaweedfs:
    <<: *confined
    image: chrislusf/seaweedfs:4.18 # the first whose conditional writes are atomic
    entrypoint: [weed, -logtostderr=true]
    # Its master, volume server and filer ask for no password, so they stay on loopback.
    # It makes the bucket at the first write.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=256
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.config=/keys/s3.json
      - -s3.port.iceberg=0
    networks: [storage]
    volumes: ["bucket:/data", "store-keys:/keys:ro"]
    depends_on:
      keys: { condition: service_completed_successfully }
    stop_grace_period: 1m
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 2m

networks:
  directory: { internal: true }
  storage: { internal: true }

# Sessions are in bucket, and cannot be read without the master.key in vmhost-keys.
volumes:
  bucket:
  gateway-keys:
  vmhost-keys:
  store-keys:
  vmhost-1:
  vmhost-2:
