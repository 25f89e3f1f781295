# Runs the vmhosts on a Firecracker and a jailer of yours, on a Linux host with KVM:
#
#   export FIRECRACKER=/usr/local/bin/firecracker JAILER=/usr/local/bin/jailer
#   docker compose -f docker-compose.yml -f deploy/compose/firecracker.yml up --build --wait
#
# The jailer makes mounts, device nodes and cgroups, so these vmhosts are root on the host. Their machines are not.

x-jailing: &jailing
  user: "0:0"
  privileged: true
  cgroup: host
  devices: [/dev/kvm]
  environment:
    BERTH_DRIVER: firecracker
    BERTH_ACCELERATOR: kvm

x-firecracker: &firecracker
  type: bind
  source: ${FIRECRACKER:?set it to the path of a static firecracker}
  target: /usr/local/bin/firecracker
  read_only: true
  bind: { create_host_path: false }

x-jailer: &jailer
  <<: *firecracker
  source: ${JAILER:?set it to the path of the jailer from the same release}
  target: /usr/local/bin/jailer

services:
  vmhost-1:
    <<: *jailing
    cap_drop: !reset []
    security_opt: !override [no-new-privileges]
    volumes: [*firecracker, *jailer, "firecracker-1:/var/lib/berth"]
  vmhost-2:
    <<: *jailing
    cap_drop: !reset []
    security_opt: !override [no-new-privileges]
    volumes: [*firecracker, *jailer, "firecracker-2:/var/lib/berth"]

# Apart from the others, whose user could not clear what root leaves.
volumes:
  firecracker-1:
  firecracker-2:
