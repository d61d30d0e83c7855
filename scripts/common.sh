# shellcheck shell=bash
# What the scripts share. It moves to the root of the repository.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/fovea
venv=$cache/venv
export FOVEA_BUILD=${FOVEA_BUILD:-$PWD/build}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. Going on as if these were installed: $*" >&2
        return
    fi
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    if [ ${#missing[@]} -gt 0 ]; then
        as_root apt-get update -q
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
    fi
}

# install_groups GROUP...: the groups of packages.txt.
install_groups() {
    local group names packages=()
    while read -r group names; do
        if [[ " $* " == *" $group "* ]]; then read -ra names <<<"$names" && packages+=("${names[@]}"); fi
    done <scripts/packages.txt
    install_packages "${packages[@]}"
}

# make_venv FOLDER
make_venv() {
    local python=python3
    if [ -x "$1/bin/pip" ]; then return; fi
    # The pinned packages need 3.11, and Ubuntu 22.04's python3 is 3.10.
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        install_packages python3.11 python3.11-venv
        python=python3.11
    fi
    "$python" -m venv "$1"
}

install_python() {
    make_venv "$venv"
    if ! cmp -s scripts/requirements.txt "$venv/requirements.txt"; then
        "$venv/bin/pip" install --quiet --no-compile -r scripts/requirements.txt
        cp scripts/requirements.txt "$venv/requirements.txt"
    fi
}

# build FOLDER [CMAKE_OPTION...]. A folder that is already configured keeps its generator.
build() {
    local folder=$1
    shift
    CMAKE_GENERATOR=Ninja cmake -S . -B "$folder" "$@"
    cmake --build "$folder" --parallel "$(nproc)"
}
