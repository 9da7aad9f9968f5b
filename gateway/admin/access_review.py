"""What saving or deleting an object would do to access, before it is done."""

from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime

import trio

from gateway.admin.keys import KeyAdmin
from gateway.admin.objects import ObjectAdmin, listed_names
from gateway.admin.validation import check_name, invalid
from gateway.analysis.access_diff import AccessDiff
from gateway.analysis.group_diff import Change
from gateway.catalog.groups import GroupPolicy
from gateway.catalog.unmatched import KnownTools, Unmatched
from gateway.config.model import AccessKey, Config
from gateway.config.patch import ObjectKey
from gateway.protocol.jsonrpc import Json
from gateway.reload.merge import SECTIONS, MergedConfig
from gateway.store.keys import StoredKey

REVIEWED_SECTIONS = (*SECTIONS, "access_keys")
ACTIONS = ("create", "change", "delete")
_FEW_LINES = 100
_MOST_LINES = 1000

_Listed = Mapping[str, Collection[str]]


async def review(objects: ObjectAdmin, keys: KeyAdmin, request: Json) -> Json:
    """Raises what the write itself would if the object is invalid or stale, and changes nothing."""
    action, section, fields = request.get("action"), request.get("section"), request.get("fields", {})
    for field, value, choices in (("action", action, ACTIONS), ("section", section, REVIEWED_SECTIONS)):
        if value not in choices:
            raise invalid(field, f"must be one of {', '.join(choices)}")
    if not isinstance(fields, dict):
        raise invalid("fields", "must be an object")
    if not isinstance(etag := request.get("etag"), str | None):
        raise invalid("etag", "must be text")
    place = str(section), check_name(request.get("name"))
    if section == "access_keys":
        if action != "change":
            raise invalid("action", "must be change, for a key")
        before, after = await keys.draft(place[1], fields, etag)
        config = keys.config_manager.config
        return await trio.to_thread.run_sync(_compare_key, config, before, after, listed_names(objects.fleet))
    body = None if action == "delete" else fields
    old, new = await objects.draft(place, body, etag, only_new=action == "create")
    return await trio.to_thread.run_sync(_compare, old, new, place, listed_names(objects.fleet))


def _compare(old: MergedConfig, new: MergedConfig, place: ObjectKey, listed: _Listed) -> Json:
    listed_after = {**listed, **{name: [tool.name for tool in api.tools] for name, api in new.rest.items()}}
    either = {name: {*listed.get(name, ()), *tools} for name, tools in listed_after.items()}
    known = KnownTools(new.config, listed_after)
    earlier = {
        (found.pattern, found.skips_approval)
        for found in _unmatched(KnownTools(old.config, listed), old, place)
    }
    return _summarize(lambda live: _gains(old, new, place[1], live), either) | {
        "unmatched": [
            known.describe(found, place[1] if place[0] == "servers" else None)
            for found in _unmatched(known, new, place)
            if found.skips_approval and (found.pattern, True) not in earlier
        ],
    }


def _compare_key(config: Config, old: StoredKey, new: StoredKey, listed: _Listed) -> Json:
    def gains_given(live: _Listed) -> list[str]:
        changes = AccessDiff(config, config, live).key_changes(
            f"key {old.name}", *map(_as_setting, (old, new))
        )
        return [change.text for change in changes if change.widens]

    return _summarize(gains_given, listed) | {"unmatched": []}


def _as_setting(key: StoredKey) -> AccessKey:
    expires_at = None if key.expires_at is None else datetime.fromtimestamp(key.expires_at, UTC)
    return AccessKey.model_construct(group=key.group, enabled=key.enabled, expires_at=expires_at)


def _summarize(gains_given: Callable[[_Listed], list[str]], listed: _Listed) -> Json:
    gains = gains_given({})
    # Patterns cover every gain, but a short list of tool names is easier to judge.
    if 0 < len(gains) <= _FEW_LINES and len(named := gains_given(listed)) <= _FEW_LINES:
        gains = named
    return {"widens": bool(gains), "gains": gains[:_MOST_LINES], "more_gains": len(gains[_MOST_LINES:])}


def _gains(old: MergedConfig, new: MergedConfig, name: str, live: _Listed) -> list[str]:
    changes = [*AccessDiff(old.config, new.config, live).changes(), *_new_operations(old, new, name)]
    return list(dict.fromkeys(change.text for change in changes if change.widens))


def _new_operations(old: MergedConfig, new: MergedConfig, name: str) -> Iterator[Change]:
    """Under a pattern, a new document or opt-in adds tools, though no setting that `AccessDiff` reads differs."""
    if name not in new.config.apis or name not in old.rest or name not in new.rest:
        return
    added = {tool.name for tool in new.rest[name].tools} - {tool.name for tool in old.rest[name].tools}
    for group_name, group in sorted(new.config.key_groups.items()) if added else ():
        acl = GroupPolicy(group).acl
        for tool in sorted(added):
            if acl.decide(name, tool, new.config.apis[name].tags).allowed:
                yield Change(True, f"group {group_name} gains {name}.{tool}")


def _unmatched(known: KnownTools, merged: MergedConfig, place: ObjectKey) -> Iterator[Unmatched]:
    section, name = place
    if section != "key_groups":
        yield from known.unmatched_in_server(name)
    elif group := merged.config.key_groups.get(name):
        yield from known.unmatched_in_group(group)
