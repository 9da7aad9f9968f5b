import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
DECLARED = {"runtime": PROJECT["project"]["dependencies"], **PROJECT["dependency-groups"]}


def read_lock(name):
    return (ROOT / "requirements" / f"{name}.txt").read_text(encoding="utf-8")


def pins(name):
    return dict(re.findall(r"^([\w.-]+)==(\S+)", read_lock(name), re.MULTILINE))


@pytest.mark.parametrize("name", DECLARED)
def test_a_lock_meets_what_the_project_declares(name):
    pinned = pins(name)
    for requirement in map(Requirement, DECLARED[name]):
        version = pinned.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement} is not locked; run `make lock`"


def test_tests_run_on_the_versions_that_ship():
    assert pins("runtime").items() <= pins("dev").items()


@pytest.mark.parametrize("name", DECLARED)
def test_a_lock_works_with_any_package_index(name):
    assert "://" not in read_lock(name)
