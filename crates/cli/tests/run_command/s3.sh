# Functions for a script on the host "near" of two_hosts.sh, which has a process namespace of its own.
# They run SeaweedFS there, with made-up credentials. WEED names its program.
set -eu

export AWS_ENDPOINT_URL=http://10.0.0.1:8333 AWS_REGION=us-east-1
export AWS_ACCESS_KEY_ID=made-up-key AWS_SECRET_ACCESS_KEY=made-up-secret
URL=s3://jobs/test

s3() {
    curl --silent --fail --max-time 20 --aws-sigv4 "aws:amz:$AWS_REGION:s3" --header x-amz-content-sha256:UNSIGNED-PAYLOAD \
        --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" --request "$1" "$AWS_ENDPOINT_URL/$2" "${@:3}" > /dev/null
}

start_store() {
    mkdir -p store
    # It names its sockets in /tmp by their ports, which every such server has in common.
    unshare --mount sh -ec 'exec 8< "$WEED"; cd store; mount -t tmpfs tmpfs /tmp; mkdir /tmp/store
        mount --no-canonicalize --bind . /tmp/store; cd /tmp/store
        TMPDIR=/tmp WEED_MASTER_VOLUME_GROWTH_COPY_1=1 exec /proc/self/fd/8 server -dir=. -ip=10.0.0.1 -s3 -s3.port.iceberg=0 -master.telemetry=false \
            -master.volumeSizeLimitMB=64 -volume.max=20 -volume.minFreeSpace=0' >> store.log 2>&1 &
    store=$!
    until s3 GET jobs || s3 PUT jobs; do sleep 0.2; done
    until s3 PUT jobs/ready --data-binary @steered; do sleep 0.2; done
}

kill_store() {
    kill -KILL "$store"
    wait "$store" || true
}

# Nobody hears of it: its network goes first, then every process, then its disk.
destroy_far() {
    far=$(./ssh far 'readlink /proc/self/ns/net')
    ./ssh far "ip link set eth0 down; umount --lazy $UNSHARED"
    for process in /proc/[0-9]*; do
        [[ $(readlink "$process/ns/net") != "$far" ]] || kill -KILL "${process#/proc/}" || true
    done
}

# Runs a command as on a machine that lacks the job's program.
elsewhere() {
    unshare --mount sh -ec 'mount --bind /dev/null steered; exec "$@"' - "$@"
}

# Saves the JSON of `status` as the file $1, once that has the text $2.
await_status() {
    until elsewhere rankscope status $URL --json --stuck-after 1s > "$1" 2> /dev/null || true; grep -q "$2" "$1"; do sleep 0.5; done
}
