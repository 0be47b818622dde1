# Runs a script's steps. Sourced after tools.sh.

# run_steps "ALL STEPS" [CHOSEN STEP...]
# Runs the function step_NAME of each chosen step, or of all. A failure ends its own step only, and
# makes the result a failure.
run_steps() {
    local all=$1 step start status summary=() failed=0
    shift
    for step; do
        [[ " $all " == *" $step "* ]] || die "there is no step '$step'; choose from: $all"
    done
    for step in ${*:-$all}; do
        echo "== $step"
        start=$SECONDS
        # In a condition, the subshell would ignore `set -e`.
        set +e
        (
            set -e
            "step_${step//-/_}"
        )
        status=$?
        set -e
        if ((status == 0)); then status=ok; else status=FAILED failed=1; fi
        summary+=("$step" "$status" $((SECONDS - start)))
    done
    printf '%-14s %-6s %4d s\n' "${summary[@]}"
    return $failed
}
