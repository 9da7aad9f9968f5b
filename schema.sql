-- The gateway's state, as a new database gets it. gateway/store/schema.py holds the migrations for an older
-- one. The types are SQLite's, and gateway/store/postgres.py translates them. The version is SQLite's user_version,
-- or the row of gateway_schema in PostgreSQL. Times are seconds since 1970. A column named "sealed" holds AES-GCM
-- ciphertext under the master key, and must be listed in gateway/store/rotation.py.

CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- Goes up with every change that a running gateway must notice.
CREATE TABLE changes (
    counter BIGINT NOT NULL
);
INSERT INTO changes (counter) VALUES (0);

-- Each accepted config, the file's part and the console's, with ${VAR} references unexpanded.
CREATE TABLE config_revisions (
    number  BIGINT PRIMARY KEY,
    at      DOUBLE PRECISION NOT NULL,
    author  TEXT NOT NULL,
    summary TEXT NOT NULL,
    sealed  TEXT NOT NULL
);

-- OpenAPI documents uploaded through the console.
CREATE TABLE documents (
    reference TEXT PRIMARY KEY,
    at        DOUBLE PRECISION NOT NULL,
    sealed    TEXT NOT NULL
);

CREATE TABLE paused_upstreams (
    name TEXT PRIMARY KEY
);

-- A key is known by its SHA-256. Rows whose source is 'file' mirror the config last served.
CREATE TABLE access_keys (
    name       TEXT PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    group_name TEXT NOT NULL,
    source     TEXT NOT NULL CHECK (source IN ('file', 'console')),
    enabled    INTEGER NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION
);

CREATE TABLE key_uses (
    digest TEXT PRIMARY KEY,
    at     DOUBLE PRECISION NOT NULL
);

-- Kept apart from the keys, so that no edit or rename brings a revoked secret back.
CREATE TABLE revoked_keys (
    digest     TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    revoked_at DOUBLE PRECISION NOT NULL
);

-- People who have signed in; see gateway/store/people.py. "sealed" holds the provider's tokens.
CREATE TABLE people (
    id              TEXT PRIMARY KEY,
    issuer          TEXT NOT NULL,
    subject         TEXT NOT NULL,
    provider_groups TEXT NOT NULL,
    email           TEXT,
    domain          TEXT,
    blocked         INTEGER NOT NULL,
    signed_in_at    DOUBLE PRECISION NOT NULL,
    checked_at      DOUBLE PRECISION NOT NULL,
    ends_at         DOUBLE PRECISION,
    refusal         TEXT,
    last_used_at    DOUBLE PRECISION,
    version         BIGINT NOT NULL,
    locked_until    DOUBLE PRECISION NOT NULL,
    sealed          TEXT
);
CREATE INDEX people_by_version ON people (version);

-- A person's connected clients, personal keys and console logins; see gateway/store/grants.py.
CREATE TABLE grants (
    id           TEXT PRIMARY KEY,
    person_id    TEXT NOT NULL,
    kind         TEXT NOT NULL,
    name         TEXT NOT NULL,
    created_at   DOUBLE PRECISION NOT NULL,
    expires_at   DOUBLE PRECISION NOT NULL,
    client       TEXT,
    resource     TEXT NOT NULL,
    family       TEXT UNIQUE,
    generation   BIGINT NOT NULL,
    rotated_at   DOUBLE PRECISION NOT NULL,
    last_used_at DOUBLE PRECISION
);
CREATE INDEX grants_by_person ON grants (person_id);

-- The secrets of grants, each known by its SHA-256.
CREATE TABLE tokens (
    digest     TEXT PRIMARY KEY,
    grant_id   TEXT NOT NULL,
    kind       TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    generation BIGINT NOT NULL,
    binding    TEXT
);
CREATE INDEX tokens_by_grant ON tokens (grant_id);

CREATE TABLE consents (
    person_id    TEXT NOT NULL,
    client       TEXT NOT NULL,
    redirect_uri TEXT NOT NULL,
    at           DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (person_id, client, redirect_uri)
);

-- Accounts at upstreams; see gateway/store/accounts.py.
CREATE TABLE accounts (
    holder       TEXT NOT NULL,
    upstream     TEXT NOT NULL,
    id           TEXT NOT NULL,
    binding      TEXT NOT NULL,
    connected_at DOUBLE PRECISION NOT NULL,
    offered      INTEGER NOT NULL,
    sealed       TEXT,
    wanted_scope TEXT NOT NULL,
    version      BIGINT NOT NULL,
    locked_until DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (holder, upstream)
);
CREATE INDEX accounts_by_version ON accounts (version);

-- Links and callbacks that have been used, until they would have expired anyway.
CREATE TABLE spent_tickets (
    id         TEXT PRIMARY KEY,
    expires_at DOUBLE PRECISION NOT NULL
);

-- gateway/policy/approval.py has the states. "fingerprint" identifies the key, tool and arguments, and "binding"
-- the tool's definition and endpoint. Both are keyed digests, so they give away nothing.
CREATE TABLE approvals (
    id            TEXT PRIMARY KEY,
    state         TEXT NOT NULL,
    approver      TEXT NOT NULL,
    key_id        TEXT NOT NULL,
    key_name      TEXT NOT NULL,
    session_id    TEXT,
    tool          TEXT NOT NULL,
    fingerprint   TEXT NOT NULL,
    binding       TEXT NOT NULL,
    process       TEXT NOT NULL,
    created_at    DOUBLE PRECISION NOT NULL,
    changed_at    DOUBLE PRECISION NOT NULL,
    expires_at    DOUBLE PRECISION NOT NULL,
    held_until    DOUBLE PRECISION NOT NULL,
    ttl_secs      DOUBLE PRECISION NOT NULL,
    decided_by    TEXT,
    reason        TEXT,
    untold        INTEGER NOT NULL,  -- 1 while the outcome is undelivered to the caller
    sealed        TEXT NOT NULL,
    sealed_result TEXT,
    approvers     TEXT,  -- JSON: the lists that whoever decides must each match
    person_id     TEXT,  -- who made the call
    client        TEXT,
    decider_id    TEXT,  -- the person whose name is in decided_by
    deliveries    TEXT,  -- JSON: what its caller had read, if a rule with "after" asked for it
    approved_by   TEXT,  -- who had approved it, if it was then withdrawn
    sealed_error  TEXT,  -- why the call failed, which may quote the upstream
    checked_at    DOUBLE PRECISION,  -- when someone looked into an unknown outcome
    checked_by    TEXT,
    check_note    TEXT
);
CREATE INDEX approvals_by_call ON approvals (fingerprint, created_at);
CREATE INDEX approvals_by_state ON approvals (state, created_at);
CREATE INDEX approvals_untold ON approvals (expires_at) WHERE untold = 1;

-- The audit log. "sealed" holds the arguments and the result, where the config asks for them.
CREATE TABLE calls (
    id             INTEGER PRIMARY KEY,
    at             DOUBLE PRECISION NOT NULL,
    request_id     TEXT NOT NULL,
    key_name       TEXT NOT NULL,
    server         TEXT NOT NULL,
    tool           TEXT NOT NULL,
    outcome        TEXT NOT NULL,
    duration_ms    DOUBLE PRECISION NOT NULL,
    request_bytes  BIGINT NOT NULL,
    result_bytes   BIGINT NOT NULL,
    approval_id    TEXT,
    sealed         TEXT,
    person_id      TEXT,
    client         TEXT,
    address        TEXT,
    parent         TEXT,
    withheld_bytes BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX calls_by_time ON calls (at);
CREATE INDEX calls_by_approval ON calls (approval_id, id) WHERE approval_id IS NOT NULL;
CREATE INDEX calls_by_person ON calls (person_id, id) WHERE person_id IS NOT NULL;

-- Sums of the audit log over spans of "step" seconds. gateway/store/traffic.py explains "server" and "band".
CREATE TABLE traffic (
    step     INTEGER NOT NULL,
    at       BIGINT NOT NULL,
    server   TEXT NOT NULL,
    band     INTEGER NOT NULL,
    calls    BIGINT NOT NULL,
    errors   BIGINT NOT NULL,
    total_ms DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (step, at, server, band)
);

-- The same for the size of each tool's results; see gateway/store/result_sizes.py.
CREATE TABLE result_sizes (
    step           INTEGER NOT NULL,
    at             BIGINT NOT NULL,
    tool           TEXT NOT NULL,
    calls          BIGINT NOT NULL,
    returned_bytes BIGINT NOT NULL,
    saved_bytes    BIGINT NOT NULL,
    PRIMARY KEY (step, at, tool)
);

-- Each upstream's timeline, of which the breaker's changes are one kind; see gateway/store/timeline.py.
CREATE TABLE breaker_history (
    id      INTEGER PRIMARY KEY,
    at      DOUBLE PRECISION NOT NULL,
    server  TEXT NOT NULL,
    state   TEXT NOT NULL,
    reason  TEXT NOT NULL,
    kind    TEXT NOT NULL DEFAULT 'breaker',
    actor   TEXT,
    process TEXT,
    place   TEXT
);
CREATE INDEX breaker_history_by_server ON breaker_history (server, id);

-- Results that were over their caller's budget; see gateway/store/results.py.
CREATE TABLE results (
    id           TEXT PRIMARY KEY,
    owner        TEXT NOT NULL,
    created_at   DOUBLE PRECISION NOT NULL,
    expires_at   DOUBLE PRECISION NOT NULL,
    stored_bytes BIGINT NOT NULL,
    sealed       TEXT NOT NULL
);
CREATE INDEX results_by_owner ON results (owner, created_at, stored_bytes);
CREATE INDEX results_by_expiry ON results (expires_at);
CREATE TABLE result_chunks (
    result_id TEXT NOT NULL,
    part      TEXT NOT NULL,
    number    INTEGER NOT NULL,
    sealed    TEXT NOT NULL,
    PRIMARY KEY (result_id, part, number)
);

-- Calls that outlast their request; see gateway/store/tasks.py.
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

-- The labelled content that each key or person was given; see gateway/calls/label_registry.py.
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

-- A cache of embeddings, by a digest of the model and the tool's text.
CREATE TABLE tool_vectors (
    digest  TEXT PRIMARY KEY,
    vector  BLOB NOT NULL,
    used_at DOUBLE PRECISION NOT NULL
);

-- Tool definitions of servers with pin_tools, as canonical JSON. "offered" is set while the server's differs.
CREATE TABLE pinned_servers (
    server     TEXT PRIMARY KEY,
    -- 1 from an upgrade until its next listing, if it was pinned before instructions were
    tools_only INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE pins (
    server   TEXT NOT NULL,
    tool     TEXT NOT NULL,
    accepted TEXT,
    offered  TEXT,
    PRIMARY KEY (server, tool)
);

-- The processes that serve this state; see gateway/store/leases.py.
CREATE TABLE processes (
    id         TEXT PRIMARY KEY,
    renewed_at DOUBLE PRECISION NOT NULL,
    seen_at    DOUBLE PRECISION  -- always NULL, which stops earlier releases; see migrations/3.sql
);

-- The rest is used only by several workers or hosts; see gateway/store/cluster.py.

-- Messages between processes.
CREATE TABLE mail (
    id        INTEGER PRIMARY KEY,
    recipient TEXT NOT NULL,
    sealed    TEXT NOT NULL,
    at        DOUBLE PRECISION NOT NULL
);

CREATE TABLE client_sessions (
    id        TEXT PRIMARY KEY,
    last_used DOUBLE PRECISION NOT NULL,
    ended     INTEGER NOT NULL,
    log_level TEXT
);
CREATE INDEX client_sessions_by_use ON client_sessions (last_used);

-- The owner process, which holds the upstream sessions of a client session or of a key.
CREATE TABLE homes (
    owner   TEXT PRIMARY KEY,
    process TEXT NOT NULL
);

-- The token buckets of rate limits.
CREATE TABLE allowances (
    name   TEXT PRIMARY KEY,
    levels TEXT NOT NULL,
    at     DOUBLE PRECISION NOT NULL
);

-- The calls that run or wait under a max_concurrency, in order.
CREATE TABLE slots (
    ticket  TEXT PRIMARY KEY,
    queue   TEXT NOT NULL,
    place   BIGINT NOT NULL,
    process TEXT NOT NULL
);
CREATE INDEX slots_by_queue ON slots (queue, place);

-- Audit events that wait for the audit stream; see gateway/store/events.py.
CREATE TABLE events (
    id     INTEGER PRIMARY KEY,
    at     DOUBLE PRECISION NOT NULL,
    name   TEXT NOT NULL,
    fields TEXT NOT NULL
);
