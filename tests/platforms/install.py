"""Makes FOLDER/python, which runs this checkout on a Python for another platform.

usage: python install.py {arm,windows} FOLDER

It needs micromamba, and to run them the packages that .ci/run lists. QEMU_CPU chooses the Arm core.
"""

import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
VERSION = "3.11"
FOR_TESTS = ["colorama", "hypothesis", "onnxruntime==1.32.*", "pytest"]
# Where Debian's libc6-arm64-cross puts the C library.
ARM_LIBRARIES = "/usr/aarch64-linux-gnu"
# Libraries that are written in Rust, as the tokenizers are, need a function that Wine 8 lacks.
RANDOM_BYTES = """
unsigned char SystemFunction036(void *, unsigned long);
int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
"""


def install(root, platform, programs, site, wheel_tags):
    if not shutil.which("micromamba"):
        sys.exit("micromamba is needed to fetch a Python for another platform")
    shutil.rmtree(root, ignore_errors=True)
    create = f"micromamba create --quiet --yes --no-pyc --channel conda-forge --platform {platform}"
    subprocess.run([*create.split(), "--prefix", root, f"python={VERSION}", *programs], check=True)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = [*project["dependencies"], *extras["tflite"], *extras["generate"], *FOR_TESTS]
    options = f"--quiet --upgrade --no-compile --only-binary :all: --python-version {VERSION}"
    options += "".join(f" --platform {tag}" for tag in wheel_tags)
    pip = [sys.executable, "-m", "pip", "install", *options.split(), "--target", root / site]
    subprocess.run([*pip, *wanted], check=True)


def arm(folder):
    root = folder / "root"
    tags = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 37))]
    install(root, "linux-aarch64", ["libstdcxx"], f"lib/python{VERSION}/site-packages", tags)
    settings = {"PYTHONHOME": root, "PYTHONPATH": CHECKOUT / "src", "OPENBLAS_NUM_THREADS": 1}
    # Python starts its children by the name that it was given, which is the launcher's.
    qemu = ["qemu-aarch64-static", "-L", ARM_LIBRARIES, "-0", folder / "python"]
    return settings, [*qemu, root / "bin" / f"python{VERSION}"]


def windows(folder):
    root = folder / "root"
    install(root, "win-64", [], "Lib/site-packages", ["win_amd64"])
    build = ["x86_64-w64-mingw32-gcc", "-shared", "-xc", "-", "-o", root / "bcryptprimitives.dll"]
    subprocess.run(build, input=RANDOM_BYTES, text=True, check=True)
    settings = {
        "PYTHONPATH": f"Z:{CHECKOUT / 'src'}",
        "WINEPREFIX": folder / "wine",
        "WINEPATH": f"Z:{root / 'Library' / 'bin'}",
        "WINEDEBUG": "-all",
        # No offer to install .NET or a browser, and Microsoft's own C library in place of Wine's.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
    }
    return settings, ["wine", root / "python.exe"]


def main(platform, folder):
    folder = Path(folder).resolve()
    settings, command = {"arm": arm, "windows": windows}[platform](folder)
    words = ["env", *(f"{name}={value}" for name, value in settings.items()), *map(str, command)]
    launcher = folder / "python"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    launcher.chmod(0o755)
    # Wine makes its folder on first use, which two tests must not do at once.
    done = subprocess.run([launcher, "-c", "pass"], input="", capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
