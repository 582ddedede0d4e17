#!/usr/bin/env bash
# boot.sh ROOT NAME [SOURCE TARGET]...: process 1 of a test host, which lives until its input ends.
set -euo pipefail
root=$1
hostname "$2"
shift 2

mount --bind "$root" "$root"
cd "$root"
mkdir -p proc sys dev run/sshd old
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 dev dev
mkdir dev/pts
mkdir -m 1777 tmp dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
cp -a /dev/{null,zero,random,urandom,tty,fd,stdin,stdout,stderr} dev
ln -s pts/ptmx dev/ptmx
while (($#)); do
  mkdir -p "./$2"
  mount --bind -o ro "$1" "./$2"
  shift 2
done
pivot_root . old
umount --lazy /old

ip link set lo up
/usr/sbin/sshd -f /etc/sshd_config -E /tmp/sshd.log
echo ready
read -r
