# Sourced by scripts/docs, scripts/lab and scripts/test, from the top of the checkout.

# Installs those of the named apt packages that are missing. Fails, saying why, where it cannot.
apt_install() {
    command -v apt-get > /dev/null || { echo "Without apt-get, install these yourself: $*" >&2; return 1; }
    missing=
    for package in "$@"; do
        installed "$package" || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    if [ "$(id -u)" != 0 ]; then
        echo "Without root, install these yourself: sudo apt-get install$missing" >&2
        return 1
    fi
    echo "Installing$missing" >&2
    # One broken third-party source fails the update, but need not stop the install.
    apt-get update -qq >&2 || true
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 $missing >&2
}

installed() {
    [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2> /dev/null)" = installed ]
}

# Prints the first Python that is new enough and can make a virtual environment.
find_python() {
    for candidate in python3 python3.14 python3.13 python3.12 python3.11 .venv/python/bin/python; do
        if "$candidate" -c 'import ensurepip, sys; sys.exit(sys.hexversion < 0x030B00F0)' 2> /dev/null; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

# For a system whose own Python is too old, such as Ubuntu 22.04.
fetch_python() {
    echo "Fetching Python from conda-forge into .venv/python" >&2
    python3 -m venv --clear .venv/bootstrap
    .venv/bootstrap/bin/python -m pip install --quiet py-rattler
    .venv/bootstrap/bin/python - << 'END'
import asyncio, pathlib, rattler

async def main():
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["python 3.12.*"], virtual_packages=system)
    await rattler.install(records, pathlib.Path(".venv/python").resolve(), show_progress=False)

asyncio.run(main())
END
    rm -rf .venv/bootstrap
}

# Makes .venv and installs the checkout into it, as the given pip requirement.
install_kdeploy() {
    if ! .venv/bin/python -m pip --version > /dev/null 2>&1; then
        if ! find_python > /dev/null; then
            apt_install ca-certificates python3 python3-venv || true
        fi
        if ! find_python > /dev/null; then
            python3 -c 'import ensurepip' 2> /dev/null || {
                echo "kdeploy needs Python 3.11 or later, with its venv module." >&2
                exit 1
            }
            fetch_python
        fi
        "$(find_python)" -m venv .venv
    fi
    wanted="$1 $PWD $(cksum < pyproject.toml)"
    if [ "$(cat .venv/installed 2> /dev/null)" != "$wanted" ]; then
        echo "Installing kdeploy into .venv" >&2
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable "$1"
        echo "$wanted" > .venv/installed
    fi
    PATH="$PWD/.venv/bin:$PATH:/usr/sbin:/sbin"
}
