# The default template, with Docker and Podman. Its sessions are microVMs. In one:
#   docker run --rm docker.io/library/alpine:3 echo hello
#
#   berth template build containers
from: default
isolation: microvm
packages:
  apt:
    - docker.io
    - docker-buildx
    - docker-cli
    - docker-compose
    - podman
    - aardvark-dns
    - catatonit
    - nftables
    # For Podman without root
    - fuse-overlayfs
    - passt
    - uidmap
steps:
  - usermod --append --groups docker user
  # The daemon starts at the first use, through sudo. As a start command, it would give root to a session without sudo.
  - |
    cat >/usr/local/bin/docker <<'END'
    #!/bin/sh
    if [ -z "${DOCKER_HOST-}${DOCKER_CONTEXT-}" ] && ! /usr/local/sbin/start-docker --check; then
    	sudo --non-interactive /usr/local/sbin/start-docker
    fi
    exec /usr/bin/docker "$@"
    END
    cat >/usr/local/sbin/start-docker <<'END'
    #!/bin/sh
    # Starts dockerd unless it runs, and waits until it answers. With --check, only tells whether it does.
    answers() { curl --silent --fail --max-time 60 --output /dev/null --unix-socket /run/docker.sock http://docker/_ping; }
    if [ "${1-}" = --check ]; then answers; exit; fi
    exec 9>/run/start-docker.lock
    flock 9
    if answers; then exit; fi
    # If dockerd has to turn this on, it drops all that others forward, and Podman's containers lose their network.
    echo 1 >/proc/sys/net/ipv4/ip_forward
    # In a cgroup of its own, it outlives the command that happened to start it.
    mkdir -p /sys/fs/cgroup/dockerd
    setsid sh -c 'echo 0 >/sys/fs/cgroup/dockerd/cgroup.procs && cd / && exec dockerd' </dev/null >/var/log/docker.log 2>&1 9>&- &
    for _ in $(seq 600); do
    	if answers; then exit; fi
    	kill -0 $! 2>/dev/null || break
    	sleep 0.2
    done
    echo 'dockerd has not started. The end of /var/log/docker.log:' >&2
    tail -n 5 /var/log/docker.log >&2
    exit 1
    END
    chmod 0755 /usr/local/bin/docker /usr/local/sbin/start-docker
