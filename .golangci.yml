version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - lll
    - misspell
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    lll:
      tab-width: 4
  exclusions:
    presets:
      - std-error-handling
    paths:
      - node_modules
formatters:
  enable:
    - gofmt
run:
  build-tags:
    - containers
    - e2b
    - firecracker
    - jobs
    - upgrade
  allow-parallel-runners: true
