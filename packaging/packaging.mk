# Included by the Makefile.

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
DIST ?= dist
SHIPPED := --bin bootc-rollout --bin bootc-rollout-coordinator --bin kubectl-bootc_rollout
# That of CentOS Stream 9
GLIBC_LIMIT := 2.34
SCRIPTS += --external-sources --source-path=SCRIPTDIR packaging/*.sh packaging/tests/*.sh packaging/deb/p*

.PHONY: dist release release-tools test-dist test-packages test-chart test-cargo-install test-workflows deny advisories manual

## The packages, the coordinator's image, the plugin and the chart, in dist/; RPM_SIGNING_KEY=KEY signs the RPM.
## BUILT=DIRECTORY packages the programs that are there, and builds none.
dist:
ifeq ($(BUILT),)
	$(CARGO) build --release --locked $(SHIPPED) --package bootc-rollout --package bootc-rollout-coordinator
	packaging/glibc.sh $(GLIBC_LIMIT) $(addprefix $(TARGET_DIR)/release/,$(filter-out --bin,$(SHIPPED)))
endif
	packaging/dist.sh $(or $(BUILT),$(TARGET_DIR)/release) $(DIST)

## Pushes the coordinator's image, the packages' image and the chart to REGISTRY, and signs them with COSIGN_KEY
release:
	$(if $(REGISTRY),,$(error name the registry, as in `make release REGISTRY=registry.example.com/infra`))
	$(MAKE) dist
	packaging/release.sh "$(REGISTRY)" $(DIST)

## What `make release` and the test of the first install need; needs root
release-tools:
	packaging/setup.sh
	packaging/tool.sh helm
	packaging/tool.sh cosign

## Lints and installs what is in dist/, in roots of its own; needs root
test-dist:
	packaging/setup.sh
	packaging/tests/dist.sh dist
	packaging/tests/signing.sh dist

## The same for packages of the debug build; needs root
test-packages:
	packaging/setup.sh
	$(CARGO) build --workspace $(SHIPPED)
	QUICK=1 RPM_SIGNING_KEY= packaging/dist.sh $(TARGET_DIR)/debug $(TARGET_DIR)/debug/dist
	packaging/tests/dist.sh $(TARGET_DIR)/debug/dist
	packaging/tests/signing.sh $(TARGET_DIR)/debug/dist

## Lints the chart, and compares it with config/cluster; needs root, to fetch kubectl as the lab does
test-chart: programs
	$(TARGET_DIR)/debug/lab setup
	packaging/tests/chart.sh

## `cargo install` from the checkout and from its last commit. It builds everything again, so `make test` leaves it out.
test-cargo-install:
	packaging/tests/cargo-install.sh $(TARGET_DIR)/cargo-install

## Licences, sources, and one TLS stack
deny:
	"$$(packaging/tool.sh cargo-deny)" --locked check licenses bans sources

## Known vulnerabilities of the crates. It fetches RustSec's database, so `make test` leaves it out.
advisories:
	"$$(packaging/tool.sh cargo-deny)" --locked check advisories

test-workflows:
	"$$(packaging/tool.sh actionlint)" .github/workflows/*.yaml

manual:
	$(CARGO) build --workspace --bin manual
	rm -rf packaging/generated
	$(TARGET_DIR)/debug/manual packaging/generated

generate: manual
e2e: release-tools
test: deny test-workflows test-chart test-packages
