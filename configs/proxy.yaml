# A vmhost whose only way out is a company's proxy, with its own package mirrors.
# Add the addresses from cluster.yaml, or:  berth up --config configs/proxy.yaml

egress:
  # It must permit CONNECT to every port that sessions use. To keep a password out
  # of this file, set BERTH_EGRESS_PROXY instead.
  proxy: http://proxy.corp.example:3128
  no_proxy: [.corp.example]

  # Private addresses are closed whatever an allow-list says. This opens one, for every tenant.
  allow_internal: ["10.1.2.3:443"]
  hosts:
    git.corp.example: 10.1.2.3

  # If the proxy opens TLS, or the hosts of brokered secrets have private certificates:
  # ca_file: /etc/berth/corp-ca.pem

# The allow-list of a session that gives none.
network: ["git.corp.example:443"]

# Guests still see the public names, so their lockfiles work anywhere.
packages:
  mode: allowed
  pypi: { url: "https://mirror.corp.example/pypi/simple", direct: true }
  npm: { url: "https://mirror.corp.example/npm", direct: true }
  apt: { url: "https://mirror.corp.example/apt", direct: true }
  go: { url: "https://mirror.corp.example/go", direct: true }
  crates: { url: "https://mirror.corp.example/crates/index", direct: true }
  # The company's own modules, which the checksum database must not hear of.
  go_private: [git.corp.example]
  cache_mib: 51200
