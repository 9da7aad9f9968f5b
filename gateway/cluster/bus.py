"""Messages between processes, as sealed rows. A request is delivered at most once."""

import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import trio

from gateway.cluster.membership import Membership
from gateway.concurrency import CancelEvent
from gateway.errors import StateError
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.store import cluster
from gateway.store.db import Database
from gateway.store.encryption import Sealer

log = logging.getLogger("gateway")

KEEP_SECS = 60
_MAX_AGE_SECS = 20
_GIVE_UP_SECS = 5
_MAX_UNSENT_BYTES = 128 * 1024 * 1024
_CONGESTED_BYTES = 16 * 1024 * 1024
# Small messages have room beyond the limit, so that large ones cannot crowd them out.
_SMALL_BYTES = 64 * 1024
_SMALL_RESERVE_BYTES = 16 * 1024 * 1024


class Undelivered(Exception):
    """No reply will come. The request may have been acted on all the same."""


class Withdrawn(Undelivered):
    """The request was taken back unread, so it is safe to make it again."""


@dataclass(eq=False)
class Rpc:
    """One request and its reply. Until the reply, either side may send the other further messages."""

    id: str
    peer: str
    _bus: "MessageBus"
    on_message: Callable[[Json], None] = lambda _: None
    finished: CancelEvent = field(default_factory=CancelEvent)
    reply: Json | None = None
    peer_departed: bool = False
    # For a handler: closed once its reply has left this process's memory.
    until_sent: ExitStack = field(default_factory=ExitStack)

    @property
    def congested(self) -> bool:
        """Whether so much is unsent that a message that may be dropped should be."""
        return self._bus.unsent_bytes > _CONGESTED_BYTES

    def send(self, content: Json) -> None:
        self._bus.post(self.peer, {"type": "note", "id": self.id, "content": content})


Handler = Callable[[Json, Rpc], Awaitable[Json]]


class MessageBus:
    """Requests, replies and broadcasts between processes. `services.py` registers the handlers."""

    def __init__(self, database: Database, sealer: Sealer, members: Membership) -> None:
        self.handlers: dict[str, Handler] = {}
        self._database = database
        self._sealer = sealer
        self._members = members
        self._rpcs: dict[str, Rpc] = {}
        self._unsent: list[tuple[str, str, Json]] = []
        self.unsent_bytes = 0
        self._until_sent: list[ExitStack] = []
        self._posted = trio.Event()
        self._flushing = trio.Lock()
        self._serving = 0
        self._idle = trio.Event()
        self._last_read = database.query(cluster.last_message_id)
        members.on_change.append(self._fail_unanswerable)

    def post(self, recipient: str, message: Json) -> str | None:
        """Never waits. Messages leave in the order of posting. Returns it as sealed, unless it is dropped."""
        if self.unsent_bytes > _MAX_UNSENT_BYTES and (
            self.unsent_bytes > _MAX_UNSENT_BYTES + _SMALL_RESERVE_BYTES
            or len(jsonrpc.pack(message)) > _SMALL_BYTES
        ):
            self._fail_request(message)
            if message["type"] != "end":
                return None
            message = message | {
                "content": None
            }  # an end is always sent, or the other side would wait for ever
        envelope = {
            "from": self._members.process,
            "at": time.time(),
            "type": message["type"],
            "id": message["id"],
        }
        sealed = self._sealer.seal(jsonrpc.pack(message | envelope), f"mail/{recipient}")
        self._unsent.append((recipient, sealed, envelope))
        self.unsent_bytes += len(sealed)
        self._posted.set()
        return sealed

    def broadcast(self, service: str, content: Json) -> None:
        self.post(cluster.BROADCAST, {"type": "notice", "id": "", "service": service, "content": content})

    def new_rpc(self, process: str) -> Rpc:
        return Rpc(secrets.token_hex(12), process, self)

    async def ask(self, rpc: Rpc, service: str, content: Json, *, acknowledged: bool = False) -> Json:
        """Cancelling this cancels the work at the other end.

        With `acknowledged`, the recipient marks the request as taken before it acts. That costs a write, and lets a
        request that no one answers be withdrawn.
        """
        if self._members.db_unreachable_secs:
            raise Undelivered
        self._rpcs[rpc.id] = rpc
        try:
            message = {"type": "request", "id": rpc.id, "service": service, "content": content}
            sealed = self.post(rpc.peer, message | {"signed": acknowledged})
            await rpc.finished.wait()
        finally:
            del self._rpcs[rpc.id]
            if rpc.reply is None:
                self.post(rpc.peer, {"type": "end", "id": rpc.id, "content": None})
        if rpc.reply is not None:
            return rpc.reply
        if acknowledged and sealed and not self._members.db_unreachable_secs:
            with suppress(StateError):
                if await self._database.write(cluster.withdraw, rpc.peer, sealed):
                    raise Withdrawn
        raise Undelivered

    async def ask_all(self, service: str, content: Json, timeout_secs: float = 1) -> list[Json]:
        """The replies, once every other process has acted on it or has had its time."""
        replies: list[Json] = []

        async def ask_one(process: str) -> None:
            with suppress(Undelivered):
                replies.append(await self.ask(self.new_rpc(process), service, content))

        if not self._members.shared:
            return replies
        await self._members.recount()
        with trio.move_on_after(timeout_secs):
            async with trio.open_nursery() as nursery:
                for process in self._members.living - {self._members.process}:
                    nursery.start_soon(ask_one, process)
        return replies

    async def run(self) -> None:
        if not self._members.shared:
            return
        try:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._send_forever)
                await self._receive_forever()
        finally:
            with trio.CancelScope(shield=True):
                await self._flush()

    async def finish_serving(self) -> None:
        """At shutdown: wait for the requests that other processes have passed here."""
        while self._serving:
            self._idle = trio.Event()
            await self._idle.wait()

    async def _send_forever(self) -> NoReturn:
        while True:
            await self._posted.wait()
            self._posted = trio.Event()
            if not await self._flush():
                await trio.sleep(0.5)
                self._posted.set()

    async def _flush(self) -> bool:
        async with self._flushing:
            batch, self._unsent = self._unsent, []
            sending, self._until_sent = self._until_sent, []
            try:
                if batch:
                    with trio.CancelScope(shield=True):  # a stop must not lose a batch that is already taken
                        await self._database.write(cluster.post, [each[:2] for each in batch], time.time())
                for stack in sending:
                    stack.close()
                return True
            except StateError:
                # A failed write may have been committed, so only what is harmless twice is tried again.
                for _, _, envelope in batch:
                    self._fail_request(envelope)
                self._until_sent += sending
                oldest = time.time() - _MAX_AGE_SECS
                self._unsent[:0] = [
                    (recipient, sealed, envelope)
                    for recipient, sealed, envelope in batch
                    if envelope["type"] == "end"
                    or (envelope["type"] != "request" and envelope["at"] > oldest)
                ]
                return False
            finally:
                self.unsent_bytes = sum(len(sealed) for _, sealed, _ in self._unsent)

    def _fail_request(self, message: Json) -> None:
        if message["type"] == "request" and message["id"] in self._rpcs:
            self._rpcs[message["id"]].finished.set()

    async def _receive_forever(self) -> NoReturn:
        more = False
        while True:
            if not more:
                await self._database.wait_for_notification(eager=bool(self._rpcs))
            # What a process wrote before it left is read before its RPCs are failed.
            orphans = [each for each in self._rpcs.values() if each.peer_departed]
            try:
                self._last_read, messages = await self._database.read(
                    cluster.messages_after, self._members.process, self._last_read
                )
            except StateError:
                await trio.sleep(0.2)
                continue
            for number, recipient, sealed in messages:
                try:
                    opened = self._sealer.open(sealed, f"mail/{recipient}")
                    self._dispatch(number, jsonrpc.unpack(opened))
                except (StateError, ValueError) as error:
                    log.error("a message from another process cannot be read: %s", error)
                if len(sealed) > _SMALL_BYTES:
                    await (
                        trio.lowlevel.checkpoint()
                    )  # its recipient counts or drops it before the next is opened
            more = sum(len(sealed) for _, _, sealed in messages) >= cluster.MAIL_PAGE_BYTES
            for rpc in () if more else orphans:
                rpc.finished.set()

    def _dispatch(self, number: int, message: Any) -> None:
        rpc = self._rpcs.get(message["id"])
        if message["type"] in ("request", "notice") and message["from"] != self._members.process:
            rpc = Rpc(message["id"], message["from"], self)
            if message["type"] == "request":
                self._rpcs[rpc.id] = rpc
            if message["at"] < time.time() - _MAX_AGE_SECS:  # its sender has long given up
                rpc.finished.set()
            self._serving += 1
            self._nursery.start_soon(self._serve, number, message, rpc)
        elif rpc and message["type"] == "note":
            rpc.on_message(message["content"])
        elif rpc and message["type"] == "end":
            rpc.reply = message["content"]
            rpc.finished.set()

    async def _serve(self, number: int, message: Json, rpc: Rpc) -> None:
        reply = None
        try:
            with rpc.finished.cancels():
                await trio.lowlevel.checkpoint_if_cancelled()
                if not message.get("signed") or await self._ack(number):
                    reply = await self.handlers[message["service"]](message["content"], rpc)
        except Exception:
            log.exception("a request from another process failed")
        finally:
            if self._rpcs.pop(rpc.id, None):
                self.post(rpc.peer, {"type": "end", "id": rpc.id, "content": reply})
                self._until_sent.append(rpc.until_sent)
            else:
                rpc.until_sent.close()
            self._serving -= 1
            self._idle.set()

    async def _ack(self, number: int) -> bool:
        try:
            return await self._database.write(cluster.ack, self._members.process, number)
        except StateError:
            return False

    def _fail_unanswerable(self) -> None:
        unreachable = self._members.db_unreachable_secs > _GIVE_UP_SECS
        for rpc in self._rpcs.values():
            rpc.peer_departed |= rpc.peer in self._members.departed
            if unreachable:
                rpc.finished.set()
