# is_trusted FILE USERS GROUPS: whether only we, USERS and GROUPS can have put FILE on this host.
# The lists are numbers between commas. Folders are checked from the root down, so that none can be
# swapped once it has passed. Each is checked as a name, and as what that leads to if it is a link.
is_trusted() (
    path=$1 users=,$EUID,$2, groups=,$3, way=()
    while [[ $path ]]; do
        way=("${path%/*}/." "$path" "${way[@]}") path=${path%/*}
    done
    found=$(LD_PRELOAD='' command -p stat -c '%u %g 0x%f' -- "${way[@]}" 2>/dev/null) || exit
    set -- $found
    while (($#)); do
        [[ $users = *,$1,* ]] || exit
        [[ $groups = *,$2,* ]] && others=02 || others=022
        # A link's own mode means nothing, and in a sticky folder a name is its owner's.
        ((($3 & 0170000) == 0120000 || $3 & 01000 || !($3 & others))) || exit
        shift 3
    done
)
