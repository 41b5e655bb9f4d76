#!/bin/sh
# Turns the Debian system in which it runs into a bootc image.
[ "${LAB_IMAGE_TREE:-}" = 1 ] || { echo "this ruins the system in which it runs, so only the lab may start it" >&2; exit 1; }
ldconfig
kernel=$(ls /usr/lib/modules)
printf '[composefs]\nenabled = true\n[sysroot]\nreadonly = true\n' >/usr/lib/ostree/prepare-root.conf
mv "/boot/vmlinuz-$kernel" "/usr/lib/modules/$kernel/vmlinuz"
dracut --quiet --no-hostonly --no-compress --no-early-microcode \
    --modules 'base systemd systemd-initrd systemd-journald systemd-udevd systemd-tmpfiles dracut-systemd udev-rules rootfs-block ostree' \
    --drivers 'virtio_blk virtio_pci ext4 erofs overlay loop' "/usr/lib/modules/$kernel/initramfs.img" "$kernel"
dropbearkey -t ed25519 -f /etc/dropbear-key >/dev/null
passwd --quiet --delete root
echo 'LABEL=boot /boot ext4 ro 0 0' >/etc/fstab
printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' "$1" >/etc/containers/registries.conf.d/lab.conf
: >/etc/machine-id

# ostree takes /usr/etc for its own.
# shellcheck disable=SC2114
rm -rf /boot /home /root /usr/etc /var/cache/* /var/lib/apt /var/lib/dpkg
mkdir -p /boot /sysroot /var/home /var/roothome
ln -s sysroot/ostree /ostree
ln -s var/home /home
ln -s var/roothome /root
