# Part of the script that `rankscope run` writes for Open MPI's ranks. Its variables are local and
# oddly named, because assigning to one that the job exports would change the job's environment.
prepare_rank() {
    local _library=$1 _rankscope=$2 _name_prefix=$3 _asan_option=$4 _launching_host=$5 _entry

    # Returns at once, having left behind a witness, and a keeper if this host needs one. `run`
    # sees to its own host.
    if [[ $HOSTNAME != "$_launching_host" && -x $_rankscope ]]; then
        LD_PRELOAD='' "$_rankscope" keep "$RANKSCOPE_OUTPUT" $$ --witness "$RANKSCOPE_RUN" \
            </dev/null >/dev/null 2>&1
    fi

    local _preload=$_library
    set -f
    for _entry in ${LD_PRELOAD//:/ }; do
        [[ ${_entry##*/} = "$_name_prefix"* || :$_preload: = *:"$_entry":* ]] || _preload+=:$_entry
    done
    set +f
    export LD_PRELOAD=$_preload

    [[ $ASAN_OPTIONS = *"$_asan_option"* ]] ||
        export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}$_asan_option
}
