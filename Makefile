# Every target builds with --workspace, so that each library is built once, with one set of features.

CARGO ?= cargo
PROGRAMS := --bin bootc-rollout --bin bootc-rollout-coordinator --bin kubectl-bootc_rollout --bin fake-bootc --bin lab --bin demo
SCRIPTS := .ci/run tests/e2e/*.sh tests/lab/files/virtual/*.sh
# The tests fit the number of hosts to the machine themselves, and mostly wait.
E2E_THREADS ?= 12
# The end-to-end tests that `make test` leaves to `make e2e-slow`, as each needs many hosts or a minute of CPU.
SLOW_E2E := chaos:: demo:: first_install::readme::a_first_image install::with_kustomize new_nodes::ten_join \
	the_page_shows_five_thousand_nodes
# The cases of the corpus that `make test` runs: two bad images and two good ones.
FEW_VERDICTS := a_crashing_application_whose_budget_blocks_the_next_drain a_unit_that_came_with_the_image_dies_in_probation \
	a_pod_waits_to_be_unsealed only_the_leader_is_ever_ready
SHORT_CLUSTER_CASE := single::an_image_that_breaks_only_etcd
MACHINES := uefi selinux composefs bios
MACHINE ?= uefi

.PHONY: check demo test e2e e2e-slow verdicts cluster cluster-three cluster-single vm programs released generate

## Formatting, lints, and every test that needs no lab
check:
	$(CARGO) fmt --all --check
	shellcheck $(SCRIPTS)
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	$(CARGO) clippy --workspace --test e2e --test verdicts --test cluster --test vm -- -D warnings
	$(CARGO) test --workspace

## A bad image with its doubt and its trial, and then its fix, on four hosts; needs root
demo: programs
	BOOTC_ROLLOUT_LAB_NO_BUILD=1 $(CARGO) run --quiet --bin demo

## What CI runs: all but the slow tests; needs root
test: page-tools check
	$(MAKE) e2e ONLY="$(addprefix --skip ,$(SLOW_E2E))"
	$(MAKE) verdicts ONLY="$(FEW_VERDICTS)"
	$(MAKE) cluster ONLY=$(SHORT_CLUSTER_CASE)

## The end-to-end tests, or with ONLY=WORD those whose names hold WORD; needs root
e2e: programs released
	BOOTC_ROLLOUT_LAB_NO_BUILD=1 BOOTC_ROLLOUT_E2E_RELEASED=$(abspath $(TARGET_DIR)/released) \
		$(CARGO) test --workspace --test e2e -- --test-threads=$(E2E_THREADS) $(SKIP) $(ONLY)

## Those of them that `make test` leaves out; needs root
e2e-slow:
	$(MAKE) e2e ONLY="$(SLOW_E2E)"

## The corpus of bad and good images, or with ONLY=WORD the cases whose names hold WORD; needs root
verdicts: programs
	BOOTC_ROLLOUT_LAB_NO_BUILD=1 CARGO="$(CARGO)" tests/e2e/verdicts.sh --test-threads=$(E2E_THREADS) $(ONLY)

## Clusters of the real kubeadm that reboot their own control plane, or with ONLY=WORD some of the cases; needs root
cluster: programs
	$(CARGO) test --workspace --test cluster --no-run
	$(MAKE) --jobs=2 --keep-going --output-sync cluster-three cluster-single

# The two clusters run side by side, and the cases of each in turn.
CLUSTER_CASES = BOOTC_ROLLOUT_LAB_NO_BUILD=1 $(CARGO) test --workspace --test cluster -- --test-threads=1 --nocapture $(ONLY)
cluster-three:
	$(CLUSTER_CASES) --skip single::
cluster-single:
	$(CLUSTER_CASES) --skip three::

# The hosts with systemd 252 are Debian 12, on which an agent that was built against a newer glibc does not start.
ifneq ($(shell { getconf GNU_LIBC_VERSION; echo glibc 2.36; } | sort --version-sort | tail -n 1),glibc 2.36)
SKIP += --skip systemd_252
e2e: skip-systemd-252
.PHONY: skip-systemd-252
skip-systemd-252:
	@echo "SKIPPING the tests under systemd 252, as this machine's glibc is newer than that of their hosts"
endif

released:
ifeq ($(wildcard .git),)
	@echo "SKIPPING the tests released::, as this is no git checkout and so cannot build the last release"
SKIP += --skip released::
else
	tests/e2e/released.sh $(TARGET_DIR)/released
endif

## Virtual hosts with the real bootc: MACHINE= names the machines, and ONLY=WORD some of the cases; needs root and BOOTC_ROLLOUT_LAB_BOOTC
vm: programs
	$(if $(filter-out $(MACHINES),$(or $(MACHINE),nothing)),$(error MACHINE takes one or more of: $(MACHINES)))
	$(CARGO) run --quiet --bin lab -- setup --vm
	BOOTC_ROLLOUT_LAB_NO_BUILD=1 BOOTC_ROLLOUT_E2E_PATIENCE=$${BOOTC_ROLLOUT_E2E_PATIENCE:-1200} \
		$(CARGO) test --workspace --test vm -- --test-threads=$(E2E_THREADS) \
		$(patsubst %,--skip %::,$(filter-out $(MACHINE),$(MACHINES))) $(ONLY)

programs:
	$(CARGO) build --workspace $(PROGRAMS)

## The files that are made from the Rust types
generate:
	$(CARGO) run --quiet --example crd >config/cluster/crd.yaml.new
	mv config/cluster/crd.yaml.new config/cluster/crd.yaml

include coordinator/page.mk
-include packaging/packaging.mk
include docs/docs.mk
