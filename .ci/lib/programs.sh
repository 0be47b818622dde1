# Builds and runs the programs in platforms/. Sourced after cross.sh.

PROGRAMS=$TARGET_ROOT/platforms

# cortex_m TARGET SUBCOMMAND [ARGUMENT...]
cortex_m() (
    cd platforms
    cross "$@" --release --target-dir "$PROGRAMS"
)

step_no_libc() {
    local program=$PROGRAMS/release/no-libc
    cargo build --manifest-path platforms/no-libc/Cargo.toml --release --target-dir "$PROGRAMS"
    # It links with no library and declares no allocator. This catches a link that became dynamic.
    local headers
    headers=$(readelf --program-headers --dynamic "$program")
    [[ $headers != *INTERP* && $headers != *NEEDED* ]] || die "$program needs a shared library"
    "$program" "${STOWAGE_TEST_DIR:-$PROGRAMS}"
}
