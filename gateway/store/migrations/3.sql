-- From version 2 to 3. schema.sql explains the tables.

CREATE TABLE events (
    id     INTEGER PRIMARY KEY,
    at     DOUBLE PRECISION NOT NULL,
    name   TEXT NOT NULL,
    fields TEXT NOT NULL
);

CREATE TABLE labels (
    holder       TEXT NOT NULL,
    label        TEXT NOT NULL,
    source       TEXT NOT NULL,
    name         TEXT NOT NULL,
    delivered_at DOUBLE PRECISION NOT NULL,
    covers_until DOUBLE PRECISION NOT NULL,
    write_id     TEXT NOT NULL,
    PRIMARY KEY (holder, label, source)
);
ALTER TABLE approvals ADD COLUMN deliveries TEXT;

ALTER TABLE approvals ADD COLUMN approved_by TEXT;
ALTER TABLE approvals ADD COLUMN sealed_error TEXT;
ALTER TABLE approvals ADD COLUMN checked_at DOUBLE PRECISION;
ALTER TABLE approvals ADD COLUMN checked_by TEXT;
ALTER TABLE approvals ADD COLUMN check_note TEXT;
CREATE INDEX calls_by_approval ON calls (approval_id, id) WHERE approval_id IS NOT NULL;

ALTER TABLE breaker_history ADD COLUMN kind TEXT NOT NULL DEFAULT 'breaker';
ALTER TABLE breaker_history ADD COLUMN actor TEXT;
ALTER TABLE breaker_history ADD COLUMN process TEXT;
ALTER TABLE breaker_history ADD COLUMN place TEXT;

ALTER TABLE pinned_servers ADD COLUMN tools_only INTEGER NOT NULL DEFAULT 0;
UPDATE pinned_servers SET tools_only = 1;

CREATE TABLE tasks (
    id             TEXT PRIMARY KEY,
    owner          TEXT NOT NULL,
    state          TEXT NOT NULL,
    process        TEXT,
    approval_id    TEXT,
    created_at     DOUBLE PRECISION NOT NULL,
    updated_at     DOUBLE PRECISION NOT NULL,
    expires_at     DOUBLE PRECISION NOT NULL,
    stored_bytes   BIGINT NOT NULL,
    sealed         TEXT NOT NULL,
    sealed_content TEXT NOT NULL
);
CREATE INDEX tasks_by_owner ON tasks (owner, state, updated_at, stored_bytes);
CREATE INDEX tasks_by_expiry ON tasks (expires_at);

-- Versions 1 and 2 look at the schema's version only when they start, and one that was frozen or cut off during the
-- upgrade would serve on under its old rules. Now it cannot renew its lease, and it ends with an error when it next
-- counts the processes: it can neither compare this row's seen_at with the time, nor name a lock file after its id.
ALTER TABLE processes RENAME COLUMN seen_at TO renewed_at;
ALTER TABLE processes ADD COLUMN seen_at DOUBLE PRECISION;
INSERT INTO processes (id, renewed_at) VALUES ('/', 0);
