"""What people cost: their tokens against keys, their accounts against a shared credential, and their memory."""

import random
import secrets
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import contenders
from benchmarks.bench.load import Target
from benchmarks.bench.process import HOST
from benchmarks.bench.report import Bench, median, say, table
from gateway.accounts.stored import Secrets, seal
from gateway.auth.credentials import digest_of
from gateway.config.model import Server
from gateway.policy.people import Identity
from gateway.sign_in.directory import person_id
from gateway.store import accounts, grants, people
from gateway.store.db import Connection, Database
from gateway.store.encryption import open_sealer
from gateway.upstream.account import account_binding

_PEOPLE = 10_000
CALLERS = 100  # in the comparison of CPU: so many keys, and so many of the people
_GROUPS = [f"team-{number}" for number in range(500)]
_GROUPS_EACH, _CLIENTS_EACH = 20, 2
_KEY, _TOKEN = "A key", "A person's token"
_SHARED, _OWN = "A shared credential", "The person's own token"
_CREDENTIAL = {"credential": {"type": "oauth"}}


def tokens_against_keys(bench: Bench) -> None:
    with gateway_with_people(bench, 1) as (_, one), gateway_with_people(bench, _PEOPLE) as (keys, everyone):
        for target in (one, everyone):
            while target.calls < _PEOPLE:  # until each person has called
                bench.warm_up(target)
        few, many = one.process.memory_mib(), everyone.process.memory_mib()
        # Both go to the same process. The difference is small, so the turns are short and many.
        brief = replace(bench, rounds=bench.rounds * bench.seconds, seconds=1)
        runs = brief.in_turns({_KEY: keys, _TOKEN: replace(everyone, keys=CALLERS)}, brief.load)
    table(("Call with", "CPU ms/call"), *((name, f"{median(runs[name], 'cpu_ms'):.3f}") for name in runs))
    table(("People", "MiB"), ("1", f"{few:.0f}"), (f"{_PEOPLE:,}", f"{many:.0f}"))
    pairs = zip(runs[_TOKEN], runs[_KEY], strict=True)
    rise = statistics.median(token.cpu_ms / key.cpu_ms for token, key in pairs) - 1
    bench.judge("at most 5% more CPU with a person's token", f"{rise:+.1%}", rise <= 0.05)
    bench.judge(f"{_PEOPLE:,} people add under 50 MiB", f"{many - few:.0f} MiB", many - few < 50)


def accounts_against_shared(bench: Bench) -> None:
    with gateway_with_people(bench, CALLERS, with_accounts=True) as (_, everyone):
        targets = {
            name: replace(everyone, tool=f"server{number}.echo_0").wait_until_ready()
            for number, name in enumerate((_SHARED, _OWN))
        }
        for target in targets.values():
            bench.warm_up(target)
        brief = replace(bench, rounds=bench.rounds * bench.seconds, seconds=1)
        runs = brief.in_turns(targets, brief.load)
    table(("Upstream gets", "CPU ms/call"), *((name, f"{median(runs[name], 'cpu_ms'):.3f}") for name in runs))
    pairs = zip(runs[_OWN], runs[_SHARED], strict=True)
    rise = statistics.median(own.cpu_ms / shared.cpu_ms for own, shared in pairs) - 1
    bench.judge("at most 10% more CPU under a person's own account", f"{rise:+.1%}", rise <= 0.1)


@contextmanager
def gateway_with_people(
    bench: Bench,
    count: int,
    *,
    with_accounts: bool = False,
    server: Mapping[str, object] = {},
    group: Mapping[str, object] = {},
    sections: Mapping[str, object] = {},
) -> Iterator[tuple[Target, Target]]:
    """One gateway, as called with keys and as called with people's tokens.

    `with_accounts` gives the first server a shared credential, and adds one at which everyone has an account.
    """
    say(f"starting with {count:,} signed in")
    folder, prefix = bench.folder(), f"mgt_1_{secrets.token_hex()}"
    # No provider answers there, which also shows that no call waits for one.
    issuer = f"http://{HOST}:{bench.upstream.port}"
    with Database(folder / "gateway.db") as database:
        database.transact(_add_people, issuer, count, prefix)
        if with_accounts:
            database.transact(_add_accounts, folder / "gateway.db", issuer)
    settings: dict[int, Mapping[str, object]] = (
        {0: {"auth_header": f"Bearer {secrets.token_hex()}"}, 1: _CREDENTIAL}
        if with_accounts
        else {0: server}
    )
    sign_in = {
        "issuer": issuer,
        "client_id": "bench",
        "client_secret": "unused",
        "groups": {"staff": "callers"},
    }
    with contenders.gateway(
        folder,
        bench.upstream,
        servers=len(settings),
        keys=CALLERS,
        sign_in=sign_in,
        server_settings=settings,
        group=group,
        sections=sections,
    ) as keys:
        yield keys, replace(keys, key=f"{prefix}-0-<key>", keys=count).wait_until_ready()


def _add_accounts(db: Connection, state: Path, origin: str) -> None:
    """For everyone, a token of the second server's that outlasts the run."""
    sealer, now = open_sealer(db, state, {}), time.time()
    binding = account_binding(Server.model_validate({"endpoint": origin, **_CREDENTIAL}), None)
    for (holder,) in db.execute("SELECT id FROM people").fetchall():
        row = accounts.AccountRow(holder, "server1", secrets.token_hex(12), binding, now, 0, None)
        given = Secrets(secrets.token_hex(), secrets.token_hex(), renew_at=now + 3570, expires_at=now + 3600)
        accounts.put(db, row._replace(sealed=seal(sealer, row, given)))


def _add_people(db: Connection, issuer: str, count: int, token_prefix: str) -> None:
    """The rows that their sign-ins would have left for a process to read."""
    now, chance = time.time(), random.Random(0)
    expires_at = now + 86400
    for number in range(count):
        person = person_id(issuer, subject := secrets.token_hex(18))
        groups = tuple(sorted(["staff", *chance.sample(_GROUPS, _GROUPS_EACH - 1)]))
        people.record_sign_in(db, person, issuer, subject, "", None, now)
        people.set_identity(db, person, Identity(groups, f"person{number}@example.com", "example.com"), now)
        for client in range(_CLIENTS_EACH):
            token, name = f"{token_prefix}-{client}-{number}", f"Client {client}"
            grant = grants.Grant(
                secrets.token_hex(12), person, "client", name, now, expires_at, digest_of(name),
                family=secrets.token_hex(32),
            )  # fmt: skip
            grants.add(db, grant)
            grants.add_token(db, grants.Token(digest_of(token), grant.id, "access", expires_at))
