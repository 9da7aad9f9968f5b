"""The `__main__.py` of gateway.pyz: says why it cannot run here, or hands over to shiv.

It runs ahead of shiv's own start-up code, which old Pythons cannot parse. Keep it valid Python 2.7.
"""

import contextlib
import os
import platform
import sys
import zipimport

BUILT_FOR = {}  # Filled in by build_pyz.py.
ALTERNATIVE = "Or install the gateway from its source with pip, on Python 3.11 or later."


def major_minor(version):
    return [int(part) for part in version.split(".")[:2]]


def glibc_version():
    try:
        return os.confstr("CS_GNU_LIBC_VERSION").split()[1]
    except (AttributeError, OSError, ValueError):
        return None


def incompatibility():
    pythons = BUILT_FOR["pythons"]
    implementation = platform.python_implementation()
    if "t" in getattr(sys, "abiflags", ""):
        implementation = "free-threaded " + implementation
    if implementation != "CPython" or "{}.{}".format(*sys.version_info) not in pythons:
        return "needs CPython {} or {}, but this is {} {}. Run it with one of those.".format(
            ", ".join(pythons[:-1]), pythons[-1], implementation, platform.python_version()
        )

    here = (platform.system() + "-" + platform.machine()).lower()
    if sys.maxsize < 2**32:
        here += " with a 32-bit Python"
    if here != BUILT_FOR["platform"]:
        return "was built for {}, but this is {}. Use a build for this platform.".format(
            BUILT_FOR["platform"], here
        )

    needed, found = BUILT_FOR["glibc"], glibc_version()
    if needed and (found is None or major_minor(found) < major_minor(needed)):
        return "needs glibc {} or later, but this system has {}. Use a system that has it.".format(
            needed, found or "another C library"
        )
    return None


def forgetting_contents(open_archive):
    """Once the file is unpacked, shiv's list of its entries and Python's own would hold megabytes for nothing."""

    @contextlib.contextmanager
    def opened():
        with open_archive() as archive:
            yield archive
        del archive.filelist[:]
        archive.NameToInfo.clear()
        this_file = os.path.dirname(__file__)
        sys.path[:] = [entry for entry in sys.path if entry != this_file]
        getattr(zipimport, "_zip_directory_cache", {}).pop(this_file, {}).clear()

    return opened


def main():
    problem = incompatibility()
    if problem:
        sys.exit("gateway.pyz " + problem + "\n" + ALTERNATIVE)

    import _bootstrap

    _bootstrap.current_zipfile = forgetting_contents(_bootstrap.current_zipfile)
    # Container images often set PYTHONDONTWRITEBYTECODE, which would compile every library at each start.
    sys.dont_write_bytecode = False
    try:
        _bootstrap.bootstrap()
    except (OSError, RuntimeError) as error:
        if "gateway" in sys.modules:
            raise
        advice = "Set SHIV_ROOT to a folder that only this user can write to."
        sys.exit("gateway.pyz cannot unpack its libraries: " + str(error) + "\n" + advice)


if __name__ == "__main__":
    main()
