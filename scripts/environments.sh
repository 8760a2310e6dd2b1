# Sourced by the other scripts. Each function makes an environment, or finds it up to date.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

# install_into FOLDER PIP_ARGUMENTS...
install_into() {
    local folder=$1
    shift
    local stamp
    stamp=$folder/.installed-$({ echo "$@"; cat pyproject.toml scripts/requirements.txt; } | cksum | cut -d' ' -f1)
    [ -e "$stamp" ] && return
    [ -d "$folder" ] || "${PYTHON:-python3}" -m venv "$folder"
    echo "Installing into $folder: $*"
    "$folder/bin/python" -m pip install --quiet "$@"
    touch "$stamp"
}

site_packages() {
    "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

# An environment that sees .venv behind its own packages, so the frameworks are installed once.
overlay() {
    test_environment
    if [ ! -d "$1" ]; then
        .venv/bin/python -m venv "$1"
        echo "import site; site.addsitedir('$(site_packages .venv)')" > "$(site_packages "$1")/base.pth"
    fi
    install_into "$@"
}

example_environment() {
    install_into .venv --editable ".[${KERAS_BACKEND:-tensorflow},plot]"
}

test_environment() {
    install_into .venv --editable ".[tensorflow,jax,torch,plot]" --requirement scripts/requirements.txt
}

colab_environment() {
    overlay .venv-colab keras==3.13.2 numba==0.61.2 "numpy==2.1.*"
}

# The stand-in driver reaches CuPy through a hook that came with 14.3.
cuda_environment() {
    overlay .venv-cuda "cupy-cuda12x>=14.3" "numba-cuda[cu12]"
}
