#!/bin/sh
# Writes /media/disk from what deploy.sh left in /mnt: GRUB in the first MiB, then /boot, then the root.
cd /mnt || exit
disk=/media/disk
truncate --size 5G $disk
printf '1MiB,255MiB,L,*\n256MiB,,L\n' | sfdisk --quiet $disk
mke2fs -q -t ext4 -L boot -d boot -E offset=$((1 << 20)),nodiscard,assume_storage_prezeroed=1 $disk 255M
mke2fs -q -t ext4 -L root -d root -E offset=$((256 << 20)),nodiscard,assume_storage_prezeroed=1 $disk 4864M
dd status=none conv=notrunc of=$disk if=/usr/lib/grub/i386-pc/boot.img bs=440 count=1
dd status=none conv=notrunc of=$disk if=core.img seek=1
