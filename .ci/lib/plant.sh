# Plants faults in a copy of the tree, one at a time, to show that a check catches each. Sourced after
# tools.sh. The script defines the check as two functions, `compiles` and `passes`.

# start_planting NAME [--list | TEXT]
# Enters the copy. Its path is fixed, so that its dependencies stay built between runs.
start_planting() {
    build=true filter='' planted=0 problems=0
    case ${2:-} in
    --list) build=false ;;
    '' | [!-]*) filter=${2:-} ;;
    *) die "usage: $0 [--list | TEXT]" ;;
    esac
    export CARGO_TARGET_DIR=$TARGET_ROOT/$1 CARGO_PROFILE_DEV_DEBUG=0
    tree=$CARGO_TARGET_DIR/tree log=$CARGO_TARGET_DIR/log
    rm -rf "$tree" && mkdir -p "$tree"
    trap 'rm -rf "$tree"' EXIT
    git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -xm -C "$tree"
    cd "$tree" || exit
}

# Makes sure that the check does not fail on its own.
passes_unplanted() {
    ! $build || { compiles && passes; } >"$log" 2>&1 || die "it fails with nothing planted; see $log"
}

# plant DESCRIPTION FILE OLD NEW, where OLD occurs exactly once in src/FILE
plant() {
    [[ $1 == *"$filter"* ]] || return 0
    ((++planted))
    local source verdict
    source=$(<"src/$2")
    printf '%s\n' "${source/"$3"/"$4"}" >"src/$2"
    if [[ $source != *"$3"* || $source == *"$3"*"$3"* ]]; then
        verdict="DOES NOT APPLY"
    elif ! $build; then
        verdict=applies
    elif ! compiles >"$log" 2>&1; then
        verdict="DOES NOT COMPILE"
    elif passes >"$log" 2>&1; then
        verdict=SURVIVED
    else
        verdict=caught
    fi
    printf '%s\n' "$source" >"src/$2"
    [[ $verdict == caught || $verdict == applies ]] || ((++problems))
    printf '%-16s %s (%s)\n' "$verdict" "$1" "$2"
}

finish_planting() {
    ((planted > 0)) || die "no description contains '$filter'"
    ((problems == 0))
}
