"""The master key may come from a file, as container platforms mount secrets."""

import pytest

from gateway.errors import UsageError
from gateway.store.db import Database
from gateway.store.encryption import FILE_VARIABLE, VARIABLE, open_sealer

PHRASE = "a phrase that is long enough"


def test_a_file_gives_the_same_key_as_the_variable(tmp_path):
    state, file = tmp_path / "gateway.db", tmp_path / "master"
    from_file = {FILE_VARIABLE: str(file)}
    with Database(state) as database:
        with pytest.raises(UsageError, match=f"cannot read the master key in {file}: No such file"):
            database.transact(open_sealer, state, from_file)
        file.write_text("\n")
        with pytest.raises(UsageError, match="at least 16 characters"):
            database.transact(open_sealer, state, from_file)
        file.write_bytes(f"\ufeff{PHRASE}\r\n".encode())
        with pytest.raises(UsageError, match="unset one"):
            database.transact(open_sealer, state, from_file | {VARIABLE: PHRASE})

        sealed = database.transact(open_sealer, state, from_file).seal(b"secret", "here")
        assert database.transact(open_sealer, state, {VARIABLE: PHRASE}).open(sealed, "here") == b"secret"
    assert not list(tmp_path.glob("*.key"))
