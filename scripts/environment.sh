# Sourced by the other scripts. Makes .venv in the checkout, and keeps it in step with pyproject.toml.
# PYTHON chooses the interpreter, and HEPPROF_VENV another place for the environment.

export PATH="${PATH:-/usr/local/bin:/usr/bin:/bin}"
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${HEPPROF_VENV:-$root/.venv}
unset PYTHONPATH PYTHONHOME

create_venv() {
    local python
    for python in ${PYTHON:+"$PYTHON"} python3 python python3.{11..15} ~/.pyenv/versions/3.*/bin/python3; do
        if "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$python" -m venv "$venv" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check uv
            return
        fi
    done
    echo "hepprof needs Python 3.11 or newer with its venv module; set PYTHON to one" >&2
    return 1
}

# install PYTHON ARGUMENTS...: uv is much the quicker, but only pip knows a site's pip.conf.
install() {
    UV_SYSTEM_CERTS=1 "$venv/bin/uv" pip install --quiet --python "$@" ||
        "$venv/bin/python" -m pip --python "$1" install --quiet --disable-pip-version-check "${@:2}"
}

# set_up [EXTRAS]: the project in editable form, with extras such as "test,lint".
set_up() {
    local stamp="$venv/installed-${1:-base}" wanted
    wanted="$root $(cat "$root/pyproject.toml")"
    { [ -x "$venv/bin/uv" ] && [ -x "$venv/bin/python" ]; } || create_venv
    if [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$wanted" ]; then
        echo "Installing hepprof into $venv" >&2
        install "$venv/bin/python" --editable "$root${1:+[$1]}"
        printf '%s\n' "$wanted" >"$stamp"
    fi
}
