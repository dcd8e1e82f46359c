# Runs a command on the host "near" (10.0.0.1), from which ./ssh reaches the host "far" (10.0.0.2).
# Both are namespaces that reach nothing else. If UNSHARED names a folder, far sees it empty.
# Start this in new user, network, UTS and mount namespaces.
set -eu

exec 9< <(exec unshare --net --uts --mount sh -c 'echo $$; exec sleep 300')
read -r far <&9
trap 'kill "$far" || true' EXIT
on_far="nsenter --target $far --net --uts --mount --wd=$PWD"

ip link add name eth0 type veth peer name eth0 netns "$far"
configure='hostname "$1"; mount -t sysfs sysfs /sys; ip address add "$2"/24 dev eth0
           ip link set lo up; ip link set eth0 up'
sh -ec "$configure" - near 10.0.0.1
$on_far sh -ec "$configure" - far 10.0.0.2
[[ -z ${UNSHARED-} ]] || $on_far mount -t tmpfs tmpfs "$UNSHARED"

await_carrier='until grep -q up /sys/class/net/eth0/operstate; do sleep 0.05; done'
sh -c "$await_carrier"
$on_far sh -c "$await_carrier"

cat > ssh <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
shift
exec env -i PATH="$PATH" HOME="$HOME" TMPDIR="$TMPDIR" $on_far sh -c "\$*"
END
chmod +x ssh

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Over TCP, MPICH 4.0 can hang in MPI_Finalize: one rank waits for the launcher's barrier, while the
# other still needs its answer to close their connection. So only its launcher uses the network.
export UCX_TLS=self,sysv
timeout 240 "$@"
