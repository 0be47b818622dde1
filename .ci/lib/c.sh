# Installs the C library for a script, and the linters of the code around it. Sourced after tools.sh.

C_WORK=$TARGET_ROOT/c

# install_library PREFIX [MAKE ARGUMENT...]
# Also lets pkg-config and CMake find that copy, and no other.
install_library() {
    need_packages make pkg-config
    rm -rf "$1"
    make -s -C capi install PREFIX="$1" CARGO_TARGET_DIR="$TARGET_ROOT" "${@:2}"
    export PKG_CONFIG_LIBDIR=$1/lib/pkgconfig PKG_CONFIG_PATH= CMAKE_PREFIX_PATH=$1
}

# need_python NAME REQUIREMENT...
# Puts a virtual environment with these packages first on the PATH.
need_python() {
    local venv=$RIGS/$1-venv
    if [[ $(cat "$venv/requirements" 2>/dev/null) != "${*:2}" ]]; then
        python3 -m venv --clear "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${@:2}"
        echo "${*:2}" >"$venv/requirements"
    fi
    PATH=$venv/bin:$PATH
}

need_clang_tools() { need_python clang 'clang-format==23.*' 'clang-tidy==23.*'; }
