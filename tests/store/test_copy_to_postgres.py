import pytest

from gateway.config.database_url import PostgresUrl
from gateway.errors import Conflict, StateError
from gateway.store import audit, meta, vectors
from gateway.store.copy_to_postgres import move
from gateway.store.db import Database

CALL = audit.CallRecord(0.1 + 0.2, "r", "k", "s", "tab\tand\\é", "ok", 1, 2, 3, None, None)


def test_a_state_moves_whole_or_not_at_all_and_only_once(tmp_path, postgres_url):
    file, url = tmp_path / "state.db", PostgresUrl(postgres_url)
    with Database(file) as source:
        source.transact(audit.append, [CALL._replace(at=0.0), CALL._replace(tool="a\0"), CALL])
        source.transact(audit.prune, 0.1)
        source.transact(vectors.save, {"v": bytes(range(256))}, 1)
        source.transact(meta.bump_change_counter)
        source.transact(lambda db: db.execute("INSERT INTO processes VALUES ('p', 'not a time', NULL)"))
        with pytest.raises(StateError, match="double precision"):
            move(file, url)
        source.transact(lambda db: db.execute("DELETE FROM processes"))
    assert move(file, url)["calls"] == 2
    with pytest.raises(Conflict, match="already holds a state"):
        move(file, url)
    with Database(url) as target:
        target.transact(audit.append, [CALL])
        assert target.query(audit.calls, {}, 9) == [(4, CALL), (3, CALL), (2, CALL._replace(tool=r"a\x00"))]
        assert target.query(vectors.load, ["v"]) == {"v": bytes(range(256))}
        assert target.query(meta.change_counter) == 1
