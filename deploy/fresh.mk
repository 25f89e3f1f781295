# Ubuntu's are ubuntu-22.04 and ubuntu-24.04. They need its archive, and its keyring on this host.
SYSTEMS ?= debian-13 debian-12
USERS ?= root sudo

.PHONY: test-fresh

# Each system gets this host's build cache, so gVisor is compiled once for all.
test-fresh: $(GVISOR_COMPILED) ## As root, follow the README on new SYSTEMS, as each of USERS
	@deploy/setup.sh fresh
	@deploy/fresh.sh '$(SYSTEMS)' '$(USERS)'
