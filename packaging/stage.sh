#!/usr/bin/env bash
# Lays out the files of the agent's package. The deb and the RPM are both made from this tree.
source "$(dirname "$0")/common.sh"
(($# == 2)) || die "usage: stage.sh PROGRAMS_DIRECTORY TREE"
programs=$1 usr=$2/usr
doc=$usr/share/doc/bootc-rollout
manual=$packaging/generated

put() { install -D -m644 -t "$@"; }

install_program "$programs/bootc-rollout" "$usr/bin/bootc-rollout"
put "$usr/lib/bootc-rollout" "$checkout/config/agent.toml"
put "$usr/lib/systemd/system" "$checkout"/systemd/*.service
put "$usr/lib/systemd/system-preset" "$checkout"/systemd/*.preset
for directory in "$checkout"/systemd/*.d; do
    put "$usr/lib/systemd/system/${directory##*/}" "$directory"/*.conf
done

put "$usr/share/man/man8" "$manual"/man8/*
gzip -9 --no-name "$usr"/share/man/man8/*
install -D -m644 "$manual/completions/bootc-rollout.bash" "$usr/share/bash-completion/completions/bootc-rollout"
put "$usr/share/fish/vendor_completions.d" "$manual/completions/bootc-rollout.fish"
put "$usr/share/zsh/site-functions" "$manual/completions/_bootc-rollout"

put "$doc" "$checkout/README.md" "$packaging/deb/copyright"
put "$doc/docs" "$checkout"/docs/*.{md,svg}
for part in reference contributing; do
    put "$doc/docs/$part" "$checkout/docs/$part"/*.md
done
install_licences "$programs" "$usr/share/licenses/bootc-rollout"
gzip -9 --no-name >"$doc/changelog.Debian.gz" <<END
bootc-rollout ($version-1) unstable; urgency=medium

  * Version $version. The history is in the source repository.

 -- $packager  $(date --utc --rfc-email --date="@$SOURCE_DATE_EPOCH")
END
find "$2" -exec touch --date="@$SOURCE_DATE_EPOCH" {} +
