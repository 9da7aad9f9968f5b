"""Where traces and audit events are sent."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

from gateway.config import values
from gateway.config.section import Section
from gateway.config.values import Invalid

STDOUT = Path("stdout")  # every other stream's path is absolute


def _stream(value: Any, as_path: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Path:
    if str(value) in ("stdout", "/dev/stdout"):
        return STDOUT
    if str(value).lower() in ("stdout", "stderr", "-", "true", "false"):
        raise Invalid("must be the path of a file, or `stdout`", "write it like `stream: audit.jsonl`")
    path: Path = as_path(value).absolute()
    if isinstance(info.context, values.ValidationContext) and info.context.files_must_exist:
        if os.path.isdir(path):
            raise Invalid(f"{path} is a folder", "name a file in it")
        if not os.path.isdir(path.parent):
            raise Invalid(f"there is no folder {path.parent}", "paths are relative to the config file")
    return path


StreamTarget = Annotated[values.LocalPath, WrapValidator(_stream)]


class Telemetry(Section):
    """The OpenTelemetry receiver. What is left out here comes from the OTEL_* variables."""

    otlp_endpoint: values.Endpoint | None = None
    headers: dict[values.HeaderName, values.HeaderValue] = {}
    sample: Annotated[values.SecondsOrZero, Field(le=1)] | None = None
    logs: bool = True
    ca_file: values.CaFile | None = None
