# Part of the script that `rankscope run` writes for Open MPI's ranks. Its variables are local and
# oddly named, because assigning to one that the job exports would change the job's environment.

# Returns at once, having started an exit monitor, and a ring rescuer if this host needs one. `run`
# sees to its own host. The arguments after the first are those of `is_trusted`.
prepare_host() {
    local _launching_host=$1 _rankscope=$2
    if [[ $HOSTNAME != "$_launching_host" && -x $_rankscope ]] && is_trusted "${@:2}"; then
        LD_PRELOAD='' "$_rankscope" ring-rescuer "$RANKSCOPE_OUTPUT" $$ \
            --monitor-exits "$RANKSCOPE_RUN" </dev/null >/dev/null 2>&1
    fi
}

# The arguments after the fourth are the variables by which libraries load the recorder as a plugin.
prepare_rank() {
    local _file=$1 _library=$2 _name_prefix=$3 _asan_option=$4 _entry

    # The file lies beside this script, so this host has been found to have the true one.
    [[ $_library -ef $_file ]] || _library=$_file
    for _entry in "${@:5}"; do
        export "$_entry=$_library"
    done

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
