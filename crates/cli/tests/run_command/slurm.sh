# Runs a command beside a Slurm of one node, which reaches nothing else.
# Start this as root, in new network, UTS and process namespaces: its end is then the daemons' too.
set -eu

hostname localhost
ip link set lo up
# Slurm looks names up only for families that have an address other than 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

state=$PWD/slurm
# PMIx and Open MPI name their files by host and job number, which every such Slurm has in common.
# In /tmp and /dev/shm they would collide: the step does not start, and srun still exits with 0.
mkdir -p "$state/spool" "$state/tmp"
(umask 077; head -c 128 /dev/urandom > "$state/key")
munged --force --key-file "$state/key" --socket "$state/munge" --pid-file "$state/munge.pid" \
    --log-file "$state/munge.log" --seed-file "$state/seed" 2> /dev/null

export SLURM_CONF=$state/slurm.conf
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state/munge
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
TmpFS=$state/tmp
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
KillWait=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=32
PartitionName=all Nodes=ALL Default=YES
END
slurmctld -D > "$state/slurmctld.log" 2>&1 &
until scontrol ping > /dev/null 2>&1; do sleep 0.1; done
slurmd -D > "$state/slurmd.log" 2>&1 &
until [[ $(sinfo --noheader --format %T) = idle ]]; do sleep 0.1; done

export UCX_TLS=self,sysv OMPI_MCA_btl=self,vader OMPI_MCA_mpi_yield_when_idle=1
export OMPI_MCA_btl_vader_backing_directory=$state/tmp
"$@"
