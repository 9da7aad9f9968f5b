"""The manual names what exists, and only that."""

import re
from typing import get_args

import click
import pytest

from gateway.cli import main
from gateway.config.load import load_config
from gateway.errors import FailureCode
from tests.docs.pages import DOCS, PAGES, ROOT, anchors, name_of, prose


def commands(group=main, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


@pytest.mark.parametrize(("name", "command"), list(commands()), ids=[name for name, _ in commands()])
def test_each_command_is_documented_with_its_options(name, command):
    [usage] = re.findall(
        rf"^\| `({name}\b[^`]*)`", (DOCS / "reference/commands.md").read_text(), re.MULTILINE
    )
    options = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
    assert "--config" in options
    assert set(re.findall(r"--[a-z-]+", usage)) - {"--json"} == options - {"--config", "--json"}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_anchors_name_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", prose(page))
    assert [
        (path, anchor) for path, anchor in links if anchor not in anchors(page.parent / (path or page.name))
    ] == []


def test_the_failure_table_has_every_code():
    codes = re.findall(r"^\| `(\w+)` \|", prose(DOCS / "reference/failures.md"), re.MULTILINE)
    assert sorted(codes) == sorted(get_args(FailureCode))


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    names = [page.relative_to(index.parent) for page in PAGES[1:] if page != index]
    assert [name for name in names if f"({name})" not in index.read_text()] == []


def test_the_readme_config_loads(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    (tmp_path / "gateway.yaml").write_text(example)
    config = load_config(tmp_path / "gateway.yaml", {"OIDC_SECRET": "secret"}).config
    assert config.servers["github"].tools["merge_*"].approval == "required"
    assert list(config.key_groups) == ["developers"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_source_files_that_a_page_names_exist(page):
    names = re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text())
    assert [
        name for name in names if not (ROOT / name).exists() and not (ROOT / "gateway" / name).exists()
    ] == []
