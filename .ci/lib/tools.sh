# Installs what the scripts need, on Debian 12. Sourced, from the repository's root.
# Downloads go under $RIGS. Nothing is fetched twice, and installed toolchains are not modified
# unless rustup is the only source.

RIGS=${RIGS:-${XDG_CACHE_HOME:-$HOME/.cache}/stowage-rigs}
TARGET_ROOT=$(realpath -m "${CARGO_TARGET_DIR:-target}")

die() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Runs `apt-get` or `apt-cache` on private lists, which add backports, and the guests' architectures
# and old kernel, without touching the host's sources.
private_apt() {
    "$@" -o Dir::Etc::SourceList="$RIGS/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$RIGS/apt/lists" -o Dir::Cache="$RIGS/apt/cache" \
        -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)"
}

update_private_lists() {
    local mirror key=/usr/share/keyrings/debian-archive-keyring.gpg
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
    [[ $mirror ]] || die "apt has no Debian 12 source, which QEMU and the guest kernels come from"
    mkdir -p "$RIGS"/apt/{lists,cache/archives}/partial
    printf "deb [signed-by=$key arch=amd64,arm64,armhf] ${mirror//%/%%} %s main\n" \
        bookworm bookworm-backports bullseye >"$RIGS/apt/sources.list"
    foreign_apt apt-get -qq update
}

foreign_apt() {
    private_apt "$@" -oAPT::Architectures::={amd64,arm64,armhf}
}

# need_packages PACKAGE...
need_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    update_private_lists
    # QEMU comes from backports: installing bookworm's would remove a newer qemu-utils.
    local release=bookworm
    [[ ${missing[*]} != *qemu* ]] || release=bookworm-backports
    private_apt as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -t "$release" "${missing[@]}" >&2
}

# conda_install DIR ARGUMENT...
conda_install() {
    MAMBA_ROOT_PREFIX=$RIGS/mamba micromamba create -q -y -c conda-forge -p "$@" >&2
}

# download_model_file REPOSITORY FILE TARGET
# TARGET appears only when it is whole. A server that stalls for 30 seconds fails the attempt.
download_model_file() {
    need_packages curl
    curl -fsSL --retry 3 --connect-timeout 30 --speed-limit 1 --speed-time 30 --create-dirs \
        -o "$3.part" "${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/main/$2"
    mv "$3.part" "$3"
}
