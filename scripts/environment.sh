# Sourced by the other scripts. `install_environment EXTRAS` creates the virtual environment on first use, and installs
# hepmva with those extras whenever pyproject.toml has changed. $python is its interpreter.
# PYTHON selects the base interpreter, and HEPMVA_VENV the environment's directory (default: .venv).

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${HEPMVA_VENV:-$root/.venv}
python=$venv/bin/python
preferred_version=$(<"$root/.python-version")

# Print the path of the interpreter $1, or fail if it is missing or older than .python-version.
resolve_python() {
    "$1" -c "import sys; assert sys.version_info >= (${preferred_version/./, }); print(sys.executable)" 2>/dev/null
}

find_python() {
    local candidate
    for candidate in ${PYTHON:-python$preferred_version python3 python3.15 python}; do
        # Inside the checkout, pyenv's shims run only the version in .python-version, which may not be installed.
        (cd "$root" && resolve_python "$candidate") || (cd / && resolve_python "$candidate") && return
    done
    echo "hepmva needs Python $preferred_version or newer. Install it, or set PYTHON to its path." >&2
    return 1
}

install_environment() {
    local extras=$1 base_python
    local marker=$venv/installed-$extras signature
    signature="$root $(cksum <"$root/pyproject.toml")"
    [[ -f $marker && $(<"$marker") == "$signature" ]] && return
    echo "Installing hepmva[$extras] into $venv" >&2
    if ! { resolve_python "$python" && "$python" -m pip --version; } >/dev/null 2>&1; then
        base_python=$(find_python)
        "$base_python" -m venv --clear "$venv" >&2
    fi
    "$python" -m pip install --quiet --disable-pip-version-check --editable "$root[$extras]" >&2
    echo "$signature" >"$marker"
}
