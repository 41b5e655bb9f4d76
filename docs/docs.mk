# The manual: its generated pages, its site and its checks. Included by the Makefile.

# The most words in the README and the guide together
GUIDE_WORDS := 12000
SITE = $(TARGET_DIR)/site
SCRIPTS += docs/site/build.sh

.PHONY: site check-docs reference

## The manual as a site with search, in target/site
site:
	docs/site/build.sh $(SITE)

## The guide's length, and every link and anchor, both as a forge shows the pages and in the site
check-docs: site
	words=$$(cat README.md docs/*.md | LC_ALL=C.UTF-8 wc -w); test $$words -le $(GUIDE_WORDS) || \
		{ echo "The README and the guide have $$words words, and may have $(GUIDE_WORDS). Move details to docs/reference."; exit 1; }
	"$$(packaging/tool.sh lychee)" --offline --include-fragments --no-progress \
		*.md docs/*.md docs/reference/*.md docs/contributing/*.md tests/fake-bootc/README.md
	"$$(packaging/tool.sh lychee)" --offline --include-fragments --no-progress \
		--root-dir $(abspath $(SITE)) --exclude-path '/404\.html$$' '$(SITE)/**/*.html'

reference:
	$(CARGO) build --workspace --bin manual
	$(TARGET_DIR)/debug/manual --reference docs/reference

check: check-docs
generate: reference
