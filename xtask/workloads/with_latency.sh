# with_latency.sh MICROSECONDS COMMAND...
#
# Runs a command under two_hosts.sh, with a second network between the hosts, 10.0.1.0/24, whose
# frames take so much longer.
set -eu

exec 8< <(exec ./ssh far exec ./delay_line "$1")
read -r line <&8
trap 'kill "$line"' EXIT
./ssh far ip link set line0 netns $$

# TCP's window is wide open from the start, so that the latency does not also lower the bandwidth.
configure() {
    echo "set -e
          echo 0 > /proc/sys/net/ipv4/tcp_slow_start_after_idle
          echo 4096 4194304 4194304 | tee /proc/sys/net/ipv4/tcp_rmem > /proc/sys/net/ipv4/tcp_wmem
          ip link set $1 mtu 65000 up
          ip address add $2/24 dev $1 noprefixroute
          ip route add 10.0.1.0/24 dev $1 initcwnd 64 initrwnd 64 congctl reno"
}
configure line0 10.0.1.1 | sh
configure line1 10.0.1.2 | ./ssh far sh

shift
"$@"
