"""A PostgreSQL server that takes the gateway's connections only over TLS."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from tests.support.postgres import PASSWORD, PostgresServer


@contextlib.contextmanager
def tls_only(programs, certificates):
    """Yields the URL of an empty database."""
    with tempfile.TemporaryDirectory(prefix="gateway-postgres-") as folder:
        server, data = PostgresServer(programs, Path(folder)), Path(folder, "data")
        for source, name in ((certificates.cert_file, "server.crt"), (certificates.key_file, "server.key")):
            shutil.copyfile(source, data / name)
            os.chown(data / name, data.stat().st_uid, data.stat().st_gid)
            (data / name).chmod(0o600)
        (data / "postgresql.auto.conf").write_text("ssl = on\n")
        (data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
        )
        try:
            server.start()
            server.administer(f"CREATE ROLE gateway LOGIN PASSWORD '{PASSWORD}'")
            yield server.new_database()
        finally:
            server.stop()
