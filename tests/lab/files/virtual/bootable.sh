#!/bin/sh
# Turns the Debian system in which it runs into a bootc image.
[ "${LAB_IMAGE_TREE:-}" = 1 ] || { echo "this ruins the system in which it runs, so only the lab may start it" >&2; exit 1; }
ldconfig
kernel=$(ls /usr/lib/modules)
modules=/usr/lib/modules/$kernel
mv "/boot/vmlinuz-$kernel" "$modules/vmlinuz"

# Under emulation every file costs time at each switch, and every unpacking, rule and generator at each boot.
early='virtio_blk virtio_pci xfs ext4 erofs overlay loop efivarfs'
late='virtio_net virtio_rng veth autofs4 vfat nls_cp437 nls_ascii nls_utf8'
# shellcheck disable=SC2086
modprobe --set-version "$kernel" --show-depends --all $early $late | sed -n 's/^insmod \([^ ]*\).*/\1/p' | sort -u | xargs unxz
find "$modules/kernel" \( -name '*.xz' -o -type d -empty \) -delete
depmod "$kernel"
keep_only() {
    directory=$1
    shift
    for path in "$directory"/*; do
        case " $* " in *" ${path##*/} "*) ;; *) rm -r "$path" ;; esac
    done
}
keep_only /usr/lib/udev/rules.d 50-udev-default.rules 60-block.rules 60-persistent-storage.rules 80-drivers.rules 99-systemd.rules
keep_only /usr/lib/systemd/system-generators bootc-systemd-generator ostree-system-generator systemd-bless-boot-generator \
    systemd-debug-generator systemd-fstab-generator systemd-gpt-auto-generator
keep_only /usr/lib/cni host-local loopback ptp
keep_only /usr/lib/podman netavark

printf '[composefs]\nenabled = true\n[sysroot]\nreadonly = true\n' >/usr/lib/ostree/prepare-root.conf
dracut --quiet --no-hostonly --no-compress --no-early-microcode --nostrip \
    --modules 'base systemd systemd-initrd systemd-journald systemd-udevd systemd-tmpfiles dracut-systemd udev-rules rootfs-block ostree bootc' \
    --drivers "$early" "$modules/initramfs.img" "$kernel"

# What bootupd puts in the ESP. OVMF's test key signs shim and GRUB, and Debian's shim trusts Debian's kernel.
cat >/tmp/sbat.csv <<END
sbat,1,SBAT Version,sbat,1,https://github.com/rhboot/shim/blob/main/SBAT.md
grub,5,Free Software Foundation,grub,2.12,https://www.gnu.org/software/grub/
END
grub2-mkimage --format x86_64-efi --prefix /EFI/lab --sbat /tmp/sbat.csv --output /tmp/grub.efi \
    blscfg boot configfile echo efifwsetup ext2 fat linux loadenv normal part_gpt search test xfs all_video gzio
openssl pkey -in /usr/share/ovmf/PkKek-1-snakeoil.key -passin pass:snakeoil -out /tmp/test.key
sign() {
    mkdir -p "${2%/*}"
    sbsign --key /tmp/test.key --cert /usr/share/ovmf/PkKek-1-snakeoil.pem --output "$2" "$1"
}
sign /usr/lib/shim/shimx64.efi /usr/lib/efi/shim/1/EFI/lab/shimx64.efi
sign /usr/lib/shim/shimx64.efi /usr/lib/efi/shim/1/EFI/BOOT/BOOTX64.EFI
sign /tmp/grub.efi /usr/lib/efi/grub2/1/EFI/lab/grubx64.efi
sign /tmp/grub.efi /usr/lib/efi/grub2/1/EFI/BOOT/grubx64.efi
# bootupd would ask rpm about this program, and no machine here installs GRUB with it.
rm -f /usr/sbin/grub2-install
bootupctl backend generate-update-metadata

# The images have no store of policy modules, so ostree must find no way to rebuild the policy.
ln -sf /usr/bin/true /usr/sbin/semodule
dropbearkey -t ed25519 -f /etc/dropbear-key >/dev/null
passwd --quiet --delete root
echo 'd /var/roothome 0700' >/usr/lib/tmpfiles.d/lab.conf
printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' "$1" >/etc/containers/registries.conf.d/lab.conf
: >/etc/machine-id

keep_only /usr/share containers dbus-1 polkit-1 systemd
(cd /usr/lib && rm -rf apt dpkg dracut grub/x86_64-efi python3* shim systemd/catalog systemd/user udev/hwdb.*)
(cd /usr/lib/x86_64-linux-gnu && rm -rf gconv libapt* libicu* perl* xtables)
(cd /usr/bin && rm -f apt* containerd-shim containerd-shim-runc-v1 containerd-stress deb* dpkg* perl* podman-remote py* sqv)
# ostree takes /usr/etc for its own.
# shellcheck disable=SC2114
rm -rf /boot /home /root /usr/etc /usr/libexec/podman /etc/apt /etc/ssl/certs/*.0 /etc/ssl/certs/*.pem /etc/selinux \
    /var/cache/* /var/lib/apt /var/lib/dpkg
mkdir -p /boot /sysroot /var/home /var/roothome /var/lib/containers
ln -s sysroot/ostree /ostree
ln -s var/home /home
ln -s var/roothome /root
