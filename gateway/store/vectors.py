"""The cache of tools' embeddings."""

from collections.abc import Iterable, Mapping

from gateway.store.connection import MAX_PARAMETERS, Connection, batches, placeholders


def load(db: Connection, digests: Iterable[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for batch in batches(digests, MAX_PARAMETERS):
        query = f"SELECT digest, vector FROM tool_vectors WHERE digest IN ({placeholders(batch)})"
        found.update(db.execute(query, batch))
    return found


def save(db: Connection, vectors: Mapping[str, bytes], now: float) -> None:
    db.executemany(
        "INSERT INTO tool_vectors (digest, vector, used_at) VALUES (?, ?, ?)"
        " ON CONFLICT (digest) DO UPDATE SET vector = excluded.vector, used_at = excluded.used_at",
        [(digest, vector, now) for digest, vector in vectors.items()],
    )


def prune(db: Connection, in_use: Iterable[str], now: float, keep_secs: float) -> None:
    """Delete what has not been in use for `keep_secs`. A row in use is rewritten only once it ages."""
    for batch in batches(in_use, MAX_PARAMETERS):
        db.execute(
            f"UPDATE tool_vectors SET used_at = ? WHERE used_at < ? AND digest IN ({placeholders(batch)})",
            (now, now - keep_secs / 7, *batch),
        )
    db.execute("DELETE FROM tool_vectors WHERE used_at < ?", (now - keep_secs,))
