"""Prompts and resources: what each server lists, and how a key group names them."""

import hashlib
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gateway.catalog import view_uris
from gateway.catalog.names import portable_name
from gateway.catalog.uri_index import UriIndex
from gateway.config.model import KeyGroup
from gateway.pacing import Steps, run_at_once
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json

FEATURES = ("prompts", "resources", "completions", "logging")
URI_PREFIX = "gateway://"


@dataclass(frozen=True)
class ResourceLists:
    """One server's prompts, resources and resource templates, with its capabilities."""

    features: frozenset[str] = frozenset()
    prompts: list[Json] = field(default_factory=list)
    resources: list[Json] = field(default_factory=list)
    templates: list[Json] = field(default_factory=list)
    known: bool = True  # False until the server has been listed

    @cached_property
    def views(self) -> dict[str, Json]:
        """Its `ui://` resources, by URI."""
        return {item["uri"]: item for item in self.resources if item["uri"].startswith(view_uris.SCHEME)}


def read_resource_lists(
    server_info: Json, prompts: list[Json], resources: list[Json], templates: list[Json]
) -> ResourceLists:
    """The lists are as `read_items` left them."""
    capabilities = server_info.get("capabilities")
    return ResourceLists(
        frozenset(FEATURES).intersection(capabilities if isinstance(capabilities, dict) else ()),
        prompts,
        resources,
        templates,
    )


def read_items(listed: Iterable[Any], key: str, items: list[Json]) -> Steps:
    """Add those that are neither malformed nor duplicates, either of which can make a client refuse a list."""
    unique = {}
    for item in listed:
        if isinstance(item, dict) and isinstance(item.get("name"), str) and isinstance(item.get(key), str):
            unique[item[key]] = jsonrpc.well_formed({k: v for k, v in item.items() if v is not None})
        yield
    items += unique.values()


class ResourceRouter:
    """Merges several servers' prompts and resources, and routes a name or URI back to its server.

    A URI stays as its server wrote it whenever that alone leads back to the server. Otherwise it becomes
    `gateway://SERVER/URI`, or a view's `ui://gateway/SERVER/...`. The mapping is stateless, so any process can
    route a URI that another gave out.
    """

    def __init__(
        self,
        resource_lists: Mapping[str, ResourceLists],
        group: KeyGroup,
        hidden: Container[str],
        view_owners: view_uris.ViewOwners | None = None,
    ) -> None:
        """The servers in `hidden` are left out of the lists, but their URIs still route to them."""
        self._listed = {server: lists for server, lists in resource_lists.items() if server not in hidden}
        self.resource_lists = resource_lists
        self.features = frozenset[str]().union(*(lists.features for lists in resource_lists.values()))
        self._group = group
        self._view_owners = view_owners or {}
        self._resource_servers = [
            server for server, lists in resource_lists.items() if "resources" in lists.features
        ]
        self._index = UriIndex()
        self._prompts: dict[str, tuple[str, Json]] = {}
        self._resources: list[Json] = []
        self._templates: list[Json] = []
        self._fingerprints: dict[str, bytes] = {}
        self._indexing = self._build_index()
        # Run this first, in slices, or else the first use of a list runs it at once.
        self.preparation = self._merge()

    def is_for(
        self,
        resource_lists: Mapping[str, ResourceLists],
        group: KeyGroup,
        hidden: Container[str],
        view_owners: view_uris.ViewOwners | None = None,
    ) -> bool:
        """Whether a router made from these would be the same as this one."""
        return (
            group.tool_names == self._group.tool_names
            and group.max_name_length == self._group.max_name_length
            and self._listed.keys() == {server for server in resource_lists if server not in hidden}
            and resource_lists == self.resource_lists
            and (view_owners or {}) == self._view_owners
        )

    def _build_index(self) -> Steps:
        for server, lists in self.resource_lists.items():
            for resource in lists.resources:
                self._index.add(server, resource["uri"])
                yield
            for template in lists.templates:
                self._index.add_template(server, template["uriTemplate"])
                yield

    def _merge(self) -> Steps:
        yield from self._indexing
        prompts, resources = hashlib.sha256(), hashlib.sha256()
        for server, lists in self._listed.items():
            for prompt in lists.prompts:
                name = self.prompt_name(server, prompt["name"])
                self._prompts[name] = server, prompt
                prompts.update(jsonrpc.encode([name, server, prompt]))
                yield
            for resource in lists.resources:
                self._resources.append({**resource, "uri": self.public_uri(server, resource["uri"])})
                resources.update(jsonrpc.encode(self._resources[-1]))
                yield
            for template in lists.templates:
                public = self._public_template(server, template["uriTemplate"])
                self._templates.append({**template, "uriTemplate": public})
                resources.update(jsonrpc.encode([self._templates[-1]]))
                yield
        self._fingerprints = {"prompts": prompts.digest(), "resources": resources.digest()}

    @property
    def prompts(self) -> dict[str, tuple[str, Json]]:
        """Each prompt's server and definition, by its listed name."""
        run_at_once(self.preparation)
        return self._prompts

    @property
    def resources(self) -> list[Json]:
        run_at_once(self.preparation)
        return self._resources

    @property
    def templates(self) -> list[Json]:
        run_at_once(self.preparation)
        return self._templates

    @property
    def fingerprints(self) -> dict[str, bytes]:
        run_at_once(self.preparation)
        return self._fingerprints

    def servers_listing(self, feature: str) -> list[str]:
        return [server for server, lists in self._listed.items() if feature in lists.features]

    def prompt_name(self, server: str, name: str) -> str:
        if self._group.tool_names == "portable":
            return portable_name(server, name, self._group.max_name_length)
        return f"{server}.{name}"

    def unindexed_uri(self, server: str, uri: str) -> str:
        """The public form of a URI or template that only one caller is given, so that no index has it."""
        if uri in self._view_owners:
            return self.public_uri(server, uri)
        return (
            uri
            if self._resource_servers == [server] and not _names_a_server(uri)
            else _qualified(server, uri)
        )

    def route_prompt(self, name: str) -> tuple[str, str] | None:
        server, _, own_name = name.partition(".")
        if server in self.resource_lists and "prompts" in self.resource_lists[server].features:
            return server, own_name
        return (self.prompts[name][0], self.prompts[name][1]["name"]) if name in self.prompts else None

    def route(self, uri: str) -> tuple[str, str] | None:
        """The server, and its own URI. None if it matches no server, or several."""
        if named := _names_a_server(uri):
            return named if named[0] in self._resource_servers else None
        owners = self._view_owners.get(uri, set()).intersection(self._resource_servers)
        servers = (
            owners
            or self._matching_servers(uri)
            or {server for server in self._resource_servers if self.resource_lists[server].known}
        )
        return (next(iter(servers)), uri) if len(servers) == 1 else None

    def _matching_servers(self, uri: str) -> set[str]:
        run_at_once(self._indexing)
        return self._index.servers_for(uri)

    def public_uri(self, server: str, uri: str) -> str:
        """The URI that clients see for one of this server's."""
        if uri in self._view_owners:  # as in the definitions of tools, which are the same for every group
            return _qualified(server, uri) if view_uris.needs_server(self._view_owners, server, uri) else uri
        is_web_link = uri.startswith(("https://", "http://")) and not self._matching_servers(uri)
        if is_web_link or server not in self._resource_servers or self.route(uri) == (server, uri):
            return uri
        return _qualified(server, uri)

    def _public_template(self, server: str, template: str) -> str:
        """Prefixed with its server if any URI made from it could be another server's."""
        is_ambiguous = _names_a_server(template) or self._index.overlaps_another(server, template)
        return _qualified(server, template) if is_ambiguous else template

    def with_public_uri(self, server: str, block: Any) -> Any:
        """A content block, or a resource's contents, with its URI replaced by the public one."""
        if not isinstance(block, dict):
            return block
        if block.get("type") == "resource":
            return {**block, "resource": self.with_public_uri(server, block.get("resource"))}
        if block.get("type") in (None, "resource_link") and isinstance(block.get("uri"), str):
            return {**block, "uri": self.public_uri(server, block["uri"])}
        return block


def _qualified(server: str, uri: str) -> str:
    return (
        view_uris.qualified(server, uri)
        if uri.startswith(view_uris.SCHEME)
        else f"{URI_PREFIX}{server}/{uri}"
    )


def _names_a_server(uri: str) -> tuple[str, str] | None:
    """The reverse of `_qualified`."""
    if uri.startswith(URI_PREFIX):
        return uri.removeprefix(URI_PREFIX).partition("/")[::2]
    return view_uris.unqualified(uri)
