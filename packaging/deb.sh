#!/usr/bin/env bash
# Makes the agent's deb, and prints its path. QUICK=1 hardly compresses it, and QUICK=2 not at all.
source "$(dirname "$0")/common.sh"
(($# == 2)) || die "usage: deb.sh PROGRAMS_DIRECTORY OUTPUT_DIRECTORY"
need dpkg-deb
tree=$scratch/tree deb=$2/bootc-rollout_$version-1_$architecture.deb

"$packaging/stage.sh" "$1" "$tree"
size=$(du --summarize --apparent-size --block-size=1K "$tree" | cut -f1)
install -D -m755 -t "$tree/DEBIAN" "$packaging"/deb/{postinst,prerm,postrm}
(cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
cat >"$tree/DEBIAN/control" <<END
Package: bootc-rollout
Version: $version-1
Architecture: $architecture
Maintainer: $packager
Installed-Size: $size
Depends: libc6 (>= $(glibc_of "$tree/usr/bin/bootc-rollout")), libgcc-s1, systemd (>= 252), default-dbus-system-bus | dbus-system-bus
Section: admin
Priority: optional
Description: agent that moves a Kubernetes node to a new bootc image
$(sed 's/^/ /' "$packaging/description.txt")
END

case ${QUICK:-} in
1) compression=(-Zgzip -z1) ;;
2) compression=(-Znone) ;;
*) compression=(-Zxz) ;;
esac
mkdir -p "$2"
dpkg-deb --root-owner-group "${compression[@]}" --build "$tree" "$deb" >/dev/null
echo "$deb"
