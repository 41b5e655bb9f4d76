#!/bin/sh
# Deploys the image $1 into /mnt/root and /mnt/boot, as an installer does, and sets GRUB up as bootupd does.
# The other arguments are options for bootc.
cd /mnt || exit
mkdir root
ostree admin init-fs --modern root
ostree config --repo root/ostree/repo set sysroot.bootloader none
ostree config --repo root/ostree/repo set sysroot.readonly true
ostree admin stateroot-init --sysroot root default
image=$1
shift
OSTREE_SYSROOT_DEBUG=mutable-deployments bootc internals ostree-container image deploy --sysroot /mnt/root \
    --stateroot default --imgref "ostree-unverified-registry:$image" --karg root=LABEL=root --karg rw "$@"
for deployment in root/ostree/deploy/default/deploy/*/; do
    echo 'LABEL=boot /boot ext4 ro 0 0' >"$deployment/etc/fstab"
done
mv root/boot boot
mkdir root/boot boot/grub2

cp -r /usr/lib/grub/i386-pc boot/grub2/
static=/usr/lib/bootupd/grub2-static
cat $static/grub-static-pre.cfg $static/configs.d/*.cfg >boot/grub2/grub.cfg
printf 'serial\nterminal_input serial\nterminal_output serial\n' >boot/grub2/console.cfg
grub2-editenv boot/grub2/grubenv create
grub2-mkimage --format i386-pc --prefix '(,msdos1)/grub2' --output core.img biosdisk part_msdos ext2
