# A memory cap that includes the page cache. Sourced. It needs the right to make a cgroup: run as root,
# or name a cgroup of yours in STOWAGE_CGROUP.

# make_cap BYTES
# Nests a cgroup under the current one, until the script ends.
make_cap() {
    local v1 v2 limit
    v1=$(sed -n 's|^[0-9]*:memory:|/sys/fs/cgroup/memory|p' /proc/self/cgroup)
    v2=$(sed -n 's|^0::|/sys/fs/cgroup|p' /proc/self/cgroup)
    group=${STOWAGE_CGROUP:-${v1:-$v2}}/stowage-$$
    mkdir "$group"
    trap 'rmdir "$group"' EXIT
    limit=$group/memory.max
    [ -e "$limit" ] || limit=$group/memory.limit_in_bytes
    echo "$1" >"$limit"
}

# capped COMMAND...
capped() (echo $BASHPID >"$group/cgroup.procs" && exec "$@")
