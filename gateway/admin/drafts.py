"""An object's settings as they would be if it were saved."""

import trio

from gateway.admin.validation import settable
from gateway.config import patch
from gateway.config.patch import ObjectKey
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import ConfigManager
from gateway.reload.merge import ConsoleObject


async def build_draft(
    config_manager: ConfigManager, place: ObjectKey, old: Json, body: Json
) -> ConsoleObject:
    written = patch.apply_changes(place, old, settable(body.get("name", ""), body))
    file = config_manager.merged.file
    return await trio.to_thread.run_sync(config_manager.merger.build_or_raise, file, place, written)
