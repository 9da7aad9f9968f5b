"""Writes YAML that reads back equal, through `yaml_reader` and through a YAML 1.1 reader alike."""

import sys
from typing import Any

import yaml

from gateway.config.yaml_reader import is_number


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # PyYAML quotes only what YAML 1.1 would misread, and only double quotes keep every kind of line break.
    style = '"' if not text.isprintable() else "'" if is_number(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
