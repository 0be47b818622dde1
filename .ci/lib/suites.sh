# Turns built test suites into lists for run-tests. Sourced after tools.sh.

# The options of `cargo test` that build the suites and describe them, for `binaries` to read.
BUILD_ONLY=(-p stowage --no-run --message-format=json-render-diagnostics)

# The cases of each property test under an emulator, where the usual number takes many minutes.
EMULATED_CASES=${PROPTEST_CASES:-2}

# Prints the path of each test binary that cargo's messages name.
binaries() {
    sed -n 's|.*"executable":"\([^"]*/deps/[^"]*\)".*|\1|p' | sort
}

# without_skips STEP
# Copies a list of binaries, less what the file `skips` leaves out of STEP.
without_skips() {
    local binary name places suite tests reason arguments
    while read -r binary; do
        name=${binary##*/} arguments=
        while read -r places suite tests reason; do
            [[ $1 == @($places) && ${name%-*} == "$suite" ]] || continue
            echo "left out: $suite $tests: $reason" >&2
            [[ $tests != '*' ]] || continue 2
            arguments+=" --skip $tests"
        done < <(grep '^[^#]' .ci/lib/skips)
        echo "$binary$arguments"
    done
}
