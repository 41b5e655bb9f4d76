# The checks of what is not Rust: the cluster view's script, the alert rules and the GitOps health checks.

# The lab unpacks Debian's Prometheus, as installing it would start a service.
PROMTOOL ?= $(shell command -v promtool || echo /var/cache/bootc-rollout-lab/prometheus/usr/bin/promtool)

.PHONY: check-page check-alerts check-gitops page-tools

## Installs what `make check` and the browser test need; needs root
page-tools:
	missing=$$(for it in chromium lua5.1 npm rpm shellcheck; do command -v $$it >/dev/null || echo $$it; done); \
	test -z "$$missing" || { apt-get update --quiet && \
		DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends $$missing; }
	test -x $(PROMTOOL) || $(CARGO) run --quiet --bin lab -- setup

check: check-page check-alerts check-gitops

check-page: coordinator/node_modules
	cd coordinator && npm exec --no -- eslint --max-warnings=0 . && npm exec --no -- tsc

check-alerts:
	$(PROMTOOL) check rules config/monitoring/alerts.yaml
	$(PROMTOOL) test rules config/monitoring/alerts.test.yaml

check-gitops: coordinator/node_modules
	node --test coordinator/tests/gitops.test.js

coordinator/node_modules: coordinator/package-lock.json
	cd coordinator && npm ci --ignore-scripts --no-audit --no-fund
	touch $@
