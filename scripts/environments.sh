# Sourced by the other scripts. Each function makes an environment, or finds it up to date.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
unset PYTHONDONTWRITEBYTECODE # pip compiles nothing, so the first import has to keep its work

# install_into FOLDER PIP_ARGUMENTS...
install_into() {
    local folder=$1
    shift
    local stamp
    stamp=$folder/.installed-$({ echo "$@"; cat pyproject.toml scripts/*.txt; } | cksum | cut -d' ' -f1)
    [ -e "$stamp" ] && return
    [ -d "$folder" ] || "${PYTHON:-python3}" -m venv "$folder"
    echo "Installing into $folder: $*"
    "$folder/bin/python" -m pip install --quiet --no-compile "$@"
    touch "$stamp"
}

site_packages() {
    "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

# overlay FOLDER BASE: an environment that sees BASE behind its own packages.
overlay() {
    [ -d "$1" ] && return
    "$2/bin/python" -m venv "$1"
    echo "import site; site.addsitedir('$(site_packages "$2")')" > "$(site_packages "$1")/base.pth"
}

# JAX's GPU build, without the gigabytes of NVIDIA's libraries that the stand-in driver replaces.
install_jax_plugin() {
    local version
    version=$("$1/bin/python" -c 'from importlib.metadata import version; print(version("jaxlib"))')
    install_into "$1" --no-deps "jax-cuda12-plugin==$version" "jax-cuda12-pjrt==$version"
}

example_environment() {
    install_into .venv --editable ".[${KERAS_BACKEND:-tensorflow},plot]"
}

test_environment() {
    install_into .venv --editable ".[tensorflow,jax,torch,plot,images]" --requirement scripts/requirements.txt
}

colab_environment() {
    test_environment
    overlay .venv-colab .venv
    install_into .venv-colab keras==3.13.2 numba==0.61.2 "numpy==2.1.*"
}

export_environment() {
    test_environment
    overlay .venv-export .venv
    install_into .venv-export ai-edge-litert jax2onnx onnxruntime onnxscript tf2onnx
}

cuda_environment() {
    test_environment
    overlay .venv-cuda .venv
    install_into .venv-cuda --requirement scripts/requirements-cuda.txt
    install_jax_plugin .venv-cuda
    # Releases that the package has to refuse clearly.
    local others=.venv-cuda/others
    install_into .venv-cuda --no-deps --upgrade --target $others/old-numba-cuda numba-cuda==0.30.3
    install_into .venv-cuda --no-deps --upgrade --target $others/numba-cuda-mlir numba-cuda-mlir==0.6.1
}

cuda_torch_environment() {
    cuda_environment
    overlay .venv-cuda-torch .venv-cuda
    # NVIDIA's libraries are looked for in an environment's own folder only.
    ln -sfn "$(site_packages .venv-cuda)/nvidia" "$(site_packages .venv-cuda-torch)/nvidia"
    install_into .venv-cuda-torch --no-deps torch==2.14.1
}

# Prints a Python on which pip chooses the newest NumPy and JAX. On 3.11 it stops short of them.
newest_python() {
    local version python
    for version in 3.14 3.13 3.12; do
        for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
            "$python" -c "import ensurepip" 2> /dev/null && echo "$python" && return
        done
    done
    if command -v micromamba > /dev/null; then
        micromamba create --quiet --yes --prefix "$PWD/.venv-python" -c conda-forge python=3.13 >&2
        echo "$PWD/.venv-python/bin/python"
    else
        echo "The newest suite needs Python 3.12 or later. Install one, or name it in NEWEST_PYTHON." >&2
        return 1
    fi
}

# Nothing is pinned here: it is what a user's `pip install` gives today. Delete it to resolve again.
newest_environment() {
    local python
    if [ ! -d .venv-newest ]; then
        python=${NEWEST_PYTHON:-$(newest_python)}
        "$python" -m venv .venv-newest
    fi
    # Before anything else is added, which could bring a package that the extra lacks.
    install_into .venv-newest --editable ".[jax]"
    if [ ! -e .venv-newest/.readme-ran ]; then
        KERAS_BACKEND=jax .venv-newest/bin/python -m tests.readme > /dev/null
        touch .venv-newest/.readme-ran
    fi
    # In one call, so that pip steps back from a JAX whose GPU plugin is not out yet.
    install_into .venv-newest --editable ".[tensorflow,jax,cu12,images]" "jax[cuda12-local]" pytest pytest-xdist hypothesis
}
