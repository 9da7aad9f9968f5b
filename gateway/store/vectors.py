"""The cache of tools' embeddings."""

from collections.abc import Iterable, Mapping

from gateway.store.db import Connection


def load(db: Connection, digests: Iterable[str]) -> dict[str, bytes]:
    rows = (
        db.execute("SELECT digest, vector FROM tool_vectors WHERE digest = ?", (digest,)).fetchone()
        for digest in digests
    )
    return {row[0]: bytes(row[1]) for row in rows if row}


def save(db: Connection, vectors: Mapping[str, bytes], now: float) -> None:
    db.executemany(
        "INSERT INTO tool_vectors (digest, vector, used_at) VALUES (?, ?, ?)"
        " ON CONFLICT (digest) DO UPDATE SET vector = excluded.vector, used_at = excluded.used_at",
        [(digest, vector, now) for digest, vector in vectors.items()],
    )


def prune(db: Connection, in_use: Iterable[str], now: float, keep_secs: float) -> None:
    """Delete what has not been in use for `keep_secs`. A row in use is rewritten only once it ages."""
    db.executemany(
        "UPDATE tool_vectors SET used_at = ? WHERE digest = ? AND used_at < ?",
        [(now, digest, now - keep_secs / 7) for digest in in_use],
    )
    db.execute("DELETE FROM tool_vectors WHERE used_at < ?", (now - keep_secs,))
