# Runs a command inside a folder of Arm's packages: arm_root.sh FOLDER COMMAND...
# It must be started in a user and mount namespace of its own, whose binfmt_misc is private from Linux 6.7 on.
set -eu
root=$1
shift

mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
grep '^:' /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register

# The last two let this machine's own programs run there too.
mkdir -p "$root/tmp"
for folder in /dev /proc /sys "$PWD" /lib64 /lib/x86_64-linux-gnu; do
    mkdir -p "$root$folder"
    mount --rbind "$folder" "$root$folder"
done
cp /etc/hosts /etc/passwd "$root/etc"

# qemu has no process_vm_readv, which Open MPI would try, and its usual windows need.
export OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_osc=sm,pt2pt PATH=/usr/bin:/bin
exec /usr/sbin/chroot "$root" env --chdir="$PWD" "$@"
