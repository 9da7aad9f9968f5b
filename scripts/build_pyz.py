"""Build the single-file program that shiv.toml describes. The same source gives the same bytes."""

import argparse
import filecmp
import fnmatch
import platform
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SANDBOX = "bin/monty"
LICENCES = ["*licen[cs]e*", "*copying*", "*notice*"]


def main() -> None:
    settings = tomllib.loads((ROOT / "shiv.toml").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", default=f"{platform.system()}-{platform.machine()}".lower())
    parser.add_argument("--output", type=Path, default=ROOT / settings["output"])
    options = parser.parse_args()
    if options.platform not in settings["platforms"]:
        parser.error(f"shiv.toml has no platform {options.platform}, only {', '.join(settings['platforms'])}")

    with tempfile.TemporaryDirectory() as folder:
        build(settings, options.platform, Path(folder), options.output)
    size = options.output.stat().st_size / 2**20
    print(f"{options.output}: {size:.1f} MiB, {options.platform}, CPython {', '.join(settings['pythons'])}")


def build(settings: dict[str, Any], platform_name: str, work: Path, output: Path) -> None:
    target = settings["platforms"][platform_name]
    merged = work / "site-packages"
    for python in settings["pythons"]:
        install_libraries(settings["requirements"], python, target["wheels"], work / python)
        prune(work / python, settings["leave_out"])
        if clashes := merge(work / python, merged, settings["may_differ"]):
            sys.exit(f"These files differ for Python {python}, and only one copy fits: {', '.join(clashes)}")

    run("hatchling", "build", "--target=wheel", f"--directory={work}")
    shutil.unpack_archive(next(work.glob("*.whl")), merged, "zip")

    packed = work / "packed.pyz"
    flags = [f"--site-packages={merged}", f"--entry-point={settings['entry_point']}"]
    run("shiv", *flags, "--reproducible", "--uncompressed", f"--output-file={packed}")

    built_for = {"pythons": settings["pythons"], "platform": platform_name, "glibc": target.get("glibc")}
    launcher = (ROOT / settings["launcher"]).read_text(encoding="utf-8")
    launcher = launcher.replace("BUILT_FOR = {}", f"BUILT_FOR = {built_for!r}")
    output.parent.mkdir(parents=True, exist_ok=True)
    partial = output.with_suffix(".partial")
    write_with_launcher(packed, launcher, settings["shebang"], partial)
    if (mib := partial.stat().st_size / 2**20) > settings["max_mib"]:
        partial.unlink()
        sys.exit(f"The file would be {mib:.1f} MiB, and shiv.toml allows {settings['max_mib']}.")
    partial.replace(output)


def install_libraries(requirements: str, python: str, wheels: str, folder: Path) -> None:
    which = [f"--python={sys.executable}", f"--python-version={python}", f"--python-platform={wheels}"]
    how = ["--quiet", "--only-binary=:all:", "--require-hashes", "--link-mode=copy"]
    run("uv", "pip", "install", *which, *how, f"--target={folder}", "-r", requirements)
    # Console scripts hold the builder's own path, and each RECORD holds their digests.
    for path in [*folder.glob("bin/*"), *folder.glob("*.dist-info/RECORD"), *folder.glob(".lock")]:
        if path != folder / SANDBOX:
            path.unlink()
    # Code mode finds the sandbox by this entry.
    (next(folder.glob("pydantic_monty_runtime-*.dist-info")) / "RECORD").write_text(f"{SANDBOX},,\n")


def prune(folder: Path, leave_out: list[str]) -> None:
    for path in list(filter(Path.is_file, folder.rglob("*"))):
        name = path.relative_to(folder).as_posix()
        if matches(name, leave_out) and not matches(path.name.lower(), LICENCES):
            path.unlink()


def merge(source: Path, merged: Path, may_differ: list[str]) -> list[str]:
    """Add the files of `source` to `merged`; return those already there with other content."""
    clashes = []
    for path in sorted(filter(Path.is_file, source.rglob("*"))):
        name = path.relative_to(source).as_posix()
        copy = merged / name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        elif not filecmp.cmp(path, copy, shallow=False) and not matches(name, may_differ):
            clashes.append(name)
    return clashes


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def write_with_launcher(packed: Path, launcher: str, shebang: str, output: Path) -> None:
    with zipfile.ZipFile(packed) as source, output.open("wb") as file:
        file.write(f"#!{shebang}\n".encode())
        with zipfile.ZipFile(file, "w") as archive:
            for entry in source.infolist():
                content = launcher if entry.filename == "__main__.py" else source.read(entry)
                mode = 0o100755 if entry.filename == f"site-packages/{SANDBOX}" else 0o100644
                entry.external_attr = mode << 16  # Whatever the builder's umask is.
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    output.chmod(0o755)


def run(module: str, *arguments: str) -> None:
    done = subprocess.run(
        [sys.executable, "-m", module, *arguments], cwd=ROOT, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{module} failed:\n{done.stdout}{done.stderr}")


if __name__ == "__main__":
    main()
