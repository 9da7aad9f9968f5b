-- A state as release format 3 stored it. Never edit this file.
PRAGMA application_id = 1296257095;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE access_keys (
    name       TEXT PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    group_name TEXT NOT NULL,
    source     TEXT NOT NULL CHECK (source IN ('file', 'console')),
    enabled    INTEGER NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION
);
INSERT INTO "access_keys" VALUES('alice','23d69d3da610e7f91e23b50b107cfec0b09f16cea6153827229614351aaace33','everyone','file',1,1.79860543818029713632e+09,NULL);
INSERT INTO "access_keys" VALUES('bob','cfffcf49d8b485b308f1bbeedaf9a2cea8a07d01d1a6bb29d07e5fafd4c89a71','everyone','file',1,1.79860543818029713632e+09,NULL);
INSERT INTO "access_keys" VALUES('desk','a0036ca41c796ab5115c509716054e031cf24f391bd28d041434e766254d32b2','support','console',1,1.79860544748445081711e+09,NULL);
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
CREATE TABLE allowances (
    name   TEXT PRIMARY KEY,
    levels TEXT NOT NULL,
    at     DOUBLE PRECISION NOT NULL
);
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
INSERT INTO "approvals" VALUES('apr_631887135645821a','succeeded','console','23d69d3da610e7f91e23b50b107cfec0b09f16cea6153827229614351aaace33','alice',NULL,'mock.write','c382dfd2fac85c3ff8ad0e048f2a00d1c01f5b5b7e4966cfdbdfdf49e12bd872','b9d9af7cce9bd4bbff64bc72f3875f42f9e58a0582388848a1a3da2e53ca1205:console:cb4295b4e44a6586c781f85596c0fd63d6c1fa4a399dd68c75e7193e8e414dc5','fdbcf48ea899ce0b',1.79860544822709655758e+09,1.79860544907554125784e+09,1.79860604857425093652e+09,1.7986054487303688526e+09,600.0,'console',NULL,0,'1:9c6r/hmszYBgpscCJXSq2weRZVzFtXFwdLZ6L0vpIhjIbhOQWdyhhydScbpBonoOoP0Mq9bEHS1e2/5a8BvYk9FtNgZp5MIGm1nymYpa103LfJd3iQxF4sFYAHHC3mZ/UXULBHcz9xgxJAjAVJtQh6mz5dfbNV6t1Kpl15M=',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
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
INSERT INTO "breaker_history" VALUES(1,1.79860543933711481095e+09,'jobs','healthy','it answered','health',NULL,'fdbcf48ea899ce0b',NULL);
INSERT INTO "breaker_history" VALUES(2,1.79860543954724955563e+09,'mock','healthy','it answered','health',NULL,'fdbcf48ea899ce0b',NULL);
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
INSERT INTO "calls" VALUES(1,1.79860544799279165268e+09,'fdbcf48e-b','alice','mock','mock.echo','ok',110.39,16,161,NULL,'1:phs/D8cQ5j8080M2YjkTHRFrvqlgia/FbGCLiQKdNM5Fw0tc6i68We+8YlwGU5xrpm1ZA5IYp44/MgW9IkLj8MyO/pcuB8FdSiCZi/cpQ/qZ9spaUvk/hDCLb1qYYOqGZV1A12hPSIhK/RsT2yVI4QJIrgwGJSNoz8uTZG2mTiKqFHiztTqKdR9xNpk2d9WiMhSvezURMNaWGs6zhohYzrBx9yU5wzV9Y3eTRgQaCLF/VTJ1PMRLxEhx0BcJ+W/7FrMhtoPiEYPOxdXoSue4Dvau20F9d9RuAeLtFfljybGw1uk4Mw==',NULL,NULL,'127.0.0.1',NULL,0);
INSERT INTO "calls" VALUES(2,1.79860544828995299335e+09,'fdbcf48e-c','alice','mock','mock.write','approval_pending',197.45,7,461,'apr_631887135645821a','1:q7QOE5IXywUk1EfZAadCIZzw+QvA04cPQAl1MnYwi8+Z9Rph7B0dvHpGK3A5utiaG98kMWcMtY+qsjhSbFyYqPCWKaic5wdwYP+LSm6WMskIOvkDen3aKCMbl9P61+2dpT9XB+xiIdtzhBSJzAuGK3VusNuQJrfvmh/go5Ugk/TD6NfVZAoYz1dRu3QfpZUc8tILhAKPCHv5Wb2T7AacsGprpj10OTc0ak+DxKvxdXrUwzewM6HRKnospqYhz3OQNizyA1xul0hDSAKtNRC7mMxaq7PrItNPbdP37VGuniE/XzWnNu6t0PVDclZVsslwkMesWN9GVsY09LCvzDSTCVnQwPtT1ALphqmcO8Hw70+Ufac5sDskIbxrjxNinNzlhFGrCot4YzpXStinoGp4ykIxzPInTO1ZZAVaS/TOhqQ5lizSl2zrZPePi0kaf2rYwgYGCTMav7bUNf3MGXdBBDfeeHyD0kFUgpDW610M2n4cxwk6IXgBQgo5KHKrDe+JNPh7+n0qRmuKBJ2AGZ7UzebeyK2viAHdH+56ZsVsJZejW3t3ZpMi6OI9WexRu4/idyj9+lg0dyF56O06gv0z2NBbfmcy8rfSYqH2wdHI/MW8WCy8xi6Lmy+uQgjGKjHfX4Ba3i6F053nOLhwlfJv0RUNVI9bKcnwZfCK6BJ4A7S4tF5Y/y0mag==',NULL,NULL,'127.0.0.1',NULL,0);
INSERT INTO "calls" VALUES(3,1.79860544911165809627e+09,'fdbcf48e-f','alice','mock','mock.write','ok',381.13,7,230,'apr_631887135645821a','1:gqvZpyO3I/FRKB2f98sDfHKFnitV2E4Czm8lS9p1KgFEW05Ms+RbWD3PYDtjP3mADMr5jIFFcaaTBlIzJGuee5LHGh0aR1x1ljecE08XNLCQnbYaMHBs/40ebaHoDkmhH6pVl91uyFdTZoRBNIQUXBXVi4qvscu/u1Se2w4QcxEQeCrrkgLrOfEUcRDdJ3y0/xUSYDGdmMSTSulUkRjZCEYYt0uZqHKYRXy678YBZQux1JEaz89RO9pP5ynXNDtaq/MxqNlLXoHaZYDSkxhyvXsNVRHkKcRjLajHlanz5P/pRwYenWMxWEkeMZ8cofdN5672Axundh/vURJ9b4SQZi+BSzOBlUvcqWyOTwcB79F6Z9gAl1MZxd0OkBm4yM1SFw==',NULL,NULL,'127.0.0.1',NULL,0);
INSERT INTO "calls" VALUES(4,1.79860544936416387558e+09,'fdbcf48e-10','alice','jobs','jobs.job','task',151.57,2,297,NULL,'1:rsyqe7Q4r/tl7o2G+84Mji3CGIe+bYfO9nYlyVMIRaHNJ4G+rUrTt6qCTaCc2V5p86ErPhlMV7bqG6CpBpOkXU8CRE87MFecLBDn8bGR3xy2YB+p5HRtq08c+HiZLjq+uPnTuk74axV6tqLAuHpmXe4xNv1L8G3LyKPcwewVSUHpW8MhPii07T3Bf93qA3Sz5NF5SA37dEp23acgafmzxBJsXaelOBxy/Hg7pOV4ZD5DJYkRVWSLkkCgL94BlxhSi0j2vgyaL3KDYk5uU2zIFcXMRjXTUB4XEYHaUIAKmnpknAbWWtMf5C1TmbYYNVEk8mR/HJbSiZhjGPtDdkUvufhNc/kOj3vdPrtr6uA/fjdsEl1C5XlrtolETv5KHw/ezNB4FTCX2O9SH1iMSuWecXwLFme/YQRW1EPb1BSZ0lmEGGX+GQhk4UXItT7HHRpPH7hg3jWg31nlPuh+dUYC',NULL,NULL,'127.0.0.1',NULL,0);
INSERT INTO "calls" VALUES(5,1.79860544947627019884e+09,'fdbcf48e-11','alice','jobs','jobs.job','ok',48.26,49,160,NULL,'1:741TLfBXgRUX34A5R4g20Gcggrpg+MiDdhE7pOi7P4CM5rApWOxRMwBsJDKJyO4c5nj7aIAYa/RpAqYikhFzzyCSK79MeE9JKU0ZmwoKoqwDw718G7+FSS2HaFinsz+1qK416Rfr/DHWFLITdRd8aox7pPN8rHm2t8AAcKkFMmAA7N42FqC3HFrKa0ka3nh8+iih1RyZrjFIcJugtYkXr3/wxBtC45hp1b42qkszNm0yogZOm5HXJxC78fUDuZG3AYnbBjhtCaZpfx1kO1mbJ2IFizDYPsxnA/Xb2UqdtUCN7WoRM6z36FNeM/5UGqUk/2JJiR22J3CRz2dxid52InUVOS5Q',NULL,NULL,'127.0.0.1',NULL,0);
CREATE TABLE changes (
    counter BIGINT NOT NULL
);
INSERT INTO "changes" VALUES(9);
CREATE TABLE client_sessions (
    id        TEXT PRIMARY KEY,
    last_used DOUBLE PRECISION NOT NULL,
    ended     INTEGER NOT NULL,
    log_level TEXT
);
CREATE TABLE config_revisions (
    number  BIGINT PRIMARY KEY,
    at      DOUBLE PRECISION NOT NULL,
    author  TEXT NOT NULL,
    summary TEXT NOT NULL,
    sealed  TEXT NOT NULL
);
INSERT INTO "config_revisions" VALUES(1,1.79860543818062901494e+09,'file','first start','1:nmszleiIVITdw8cvT22J1q6ZOXAHZx9msh29+mHr3LBRnSsK48+QOUCVimEkcS5L/qRpXm86s9l7YqxsGFWG1YBm5/amGwweS6TJWzOTrvC9OxlJivFm1aDmjnFZk1NNoFZ8LWea0SrpQruuz+0cTXEDy2Le0Z27XmzT7DSU9zLXnjatZGtMDyTdUISt2R4jCNg+9dPXBQbbHEhHLfe3NhK0a36kpOy1s9+1apKPkONcRiyP0xYJDO5LiamzHq62ipX9RZq8+9AxVHu/Tath0U5ilyoZVNPKzNkbhrwLzvNev9eryQ9WsLD6za58sihNCw8xTZ6Cmo+Kcpc72R7q2Gcxi1fDHodvnn66IMEY52VBxj6pbuV4RpuEr3p7I53yIWddQyFKmJ0/QNvzMbtmcLyT3s8veh6YukqlBPWqP3X4MVzWP391aABxnw/4plZwHCBwPJwdM6tduBZ3TtzW1A+XB8cruK0P7Ec0EbKdXAN9xPQqFWtBz5/JDTJ0sysQy+fgcx+uZLjgC8EOAjAG52u/vXyjzAfFdtMI5nARpTZiuTIrZbNNdeGh2UCSjAg5+faTnDkoLyAHjvMI1gz8nLZ+J2+DzkCwUl//dEA2zmsaFxlCIXS+8tfgZh76Nw1oFTFnlWWnCqejF+KzSVkismCgSwkza8WWtDOy3IpUVnJH40eg3DBryIURUXB2FHIozi/BYlcHwWrX+eOB4TNxWt61qOqj2qlCfxfE73zDf8bT/qL+fo5geOFCcKQ9emsLVMDhgS24gThNngjSTd2ff2ZTVkzwozsIxJb17FlPrC//XfkOtSYUWqkKBCkrethMlP49c/4e1S8xCot+7i27zJUR19sxSjb4Gpe+F/ZGwyOGSu7br0Hy8vlfIMFuUKRUx/BlR3DdaIdTEA1suQrdlESA5LmZ9jOKNB84+0YWw8uQtzq/RsOyIW1jlOTC32F8a6x+/T7YruUcj2YQ+OvHlbBHwbLrOVgfue7iN4Szb3FDdJtyNh7SbpVA4wa+6Z2s6NPHl+7Gz1YcPk91wh5HzsqCUlytDGxlDLo5Tft3utdm51IZBpaRg+aKUhELrnVALNmHUUYZvC4x4huT645e3MHpmU0SZgtxy28CVrXxaTLwl/bky1A=');
INSERT INTO "config_revisions" VALUES(2,1.79860544681173872946e+09,'console','added key group support','1:7lDk7E4Iba/SKjnD0LFH4Z09fmSosPgJJBl5mYHdYDxRd72pJhBlbSCWao5wf84GloPeRS5730Ne2v+K5KwVlMoXhYcQatwRVe5bYQOceErjnh7yjdan6GbqSaSTcVecuYV8a6kWzGGeLFQrvjIpjGVjyDo2EhRaIPyK+RqprqfCRke24O/c0f/ThpVBFJO029BtTV7TxXHn+DV6UWZR6fiRaKXYsHBBE+MdlEVQ8asuD8OJ6EZKHUNPtEeJPd+7Qr5KgqOhD+wKyM7F7WUsdR9Jqs1+x3eeyhwQZAn7kFtnzNVAh5TAXUcubAsNoDzrX4qelobJI0pbW/v5ynP7bcPrsvLhYl7gAX3I19fu0/jaz5fcMEjrF1rcB8A8dDCofTctnTeSThlCS9mmoUHJaQOQK/VxPA+/6BhrC+UpNhfrNOAXntNnIfNLpRoIFriY5NaLe8HqAkPFHNcnlzUdMB8b/E46LzSO5EVhn3bs6NskpMUWfgPvafAr4tys2IiJ8tfJcsx1vPekKG0bLX0sdTbmz1knoYWN2a1w9A5OAV5IC3auDuW6spxqhxWEiqjIY+f9PX115YJKk5Ltar9KCedOjU+3n+QABBO5RHTL49h/M0EE4SsuCc50HM8999/hE+fc+iQdbzu8/gyHQOOULLtpg5wnhThb2/oDrsz6aa3UOTlq/ZaEhgngN7yXmfs49rDcyX1qz87NFXB2Cp15IgCoeCxG6KRJ6TZIRuRZ2oozXg3JkuZk0fZQbOLVggEYFa1o0bCjDnbH1WSfzBfP+F1eKpbvKJykpJh3NXOuqhuXOiqPx8kY4ODv2uXQrxKvqaF3KDVVxNLHov37U+UFfbVU5AHubNL2MQlPl5f5DvUKfWycWIpLrmfVQYQwVWD/j442pg/WhOINbExP6uNqTGGO4BQWL3iJoMRHsxrdWc8XL79bwROFQ/RqplZiW7V0ozvPqM0FFtBFwBV2kqQw0hlDmXBqVPFY/SouiqzUYI9iayWARdBksNvvOPCq4GlI7qkWU09jS8OkNCtVz8v/8nUpI9rnrvyYaiMO2okX7ljRTHyHA8f9PC3sWh0RtEOlwBgmDJx9dTMLDMT/er6JQkWFqrvMJouWBkHful38U+2Mi9RakWMryF1V64VAdUP3OinAk9y5deC4vR6UwllFIL9htYQJlsymcRdVsCHvamKZO3X4+uWFTfyuJpFqLrZWklZxSj3C9kguYQ9lYbnGBxoWtg==');
INSERT INTO "config_revisions" VALUES(3,1.79860544728324866299e+09,'console','added server wiki','1:+ETFKNZAgIAzpjG2ZmlMGGkk6UkofLXubH0tpUorgrYYSKFBaqXFxPOxurRDaOJu8RQYvJh8SBbaEqpOrG/44QvEH8mdQ0LJuDcSKlIsbibXkT2igcHXu04MubSlDvCRWp48WRj35Evwx2RDdnOy+ATSGvzu8EFaYid0Fb/SBAwbekwL3hw6fl5vKQ7sh0tyuF7lMuKn4yv4SkfrGUQ/uin6imWg1CaLXVeo5O9qYhtrsx82EQyPdRTM0LQmP3JJxFZ1lD1Gn8fwjVRz/SHiNJFxcvQOAvpJTFtrhD7RbHxAFsuPXTqlOs8FnpR2Ap6LYfLbtKQ4N1nVNHIkCQYva5yRcgizSfwJG4f1V4k40dVQO/icg6BLYeWe5b2ilqou4ngvSbD8L1sx/YInPFNooZHNvr80PKMsjp6YH1JwJOwU9n+OedSwtfyTDzHIqxbOts6DOSQAJdc1CTJas64mQnIQhjzHAuyysgvpQiUoc4StXGjJ6BXn0ZHW7Sv4PtYxL8dkjQzdT4F79+wZbbJuDBlTUmth26NiJwJ4SMX7wDASbmL6sXjl0xDU1AvdxZvrEkOol7Y5K7sA67NMs7zOzYxqqxA32JgVZnkCuXYNnqWDiliQGnPBi2AJ7vqu+4+TW962mtZ6uw2Z0KPAPrUA9+lc/TP13AH6ffORR/yljbtVkpOVVmFnZY7qGgaQMe+fPGL0KaCHhwapjAEUl5Daf4CKvJo1ZWOc3dBAWb0eq4KnzgiBqBEHlUAjCxFKMelwq75o7jtFecwQqzl+eIwOz3Ug0tlFyPrR95TUe67LK8acAvm9PaM5KN48R2R7dH+niHrMfL0FKNnznDZFj3XqaD04uaGxVRKQNMaejXd1CtF7hbEjjav+HtIcw8UIYZKqIjdEAa6Kz0UzaTpl284S+cma99OaDK9Nz4eK1icV2JbwQ8Z0wK2MxQ0beSDBznjL1eEw98d/ENH7dFmc2cbAOQfJ8ifWxJfHYq8ZUUrQpxxYi+n37+x4J/6JUC0QJ1kQbrkhWsH6e8G9gizsIYEmc0HSAIJESDP7mzS1UpNPGei37c9PZwmnvUhjJk7rsQjRMEq8XAdzqUyxF9z83JHuxFGnlnhELuyJ/l8SAlo6+l8VVeuaQDA/QiRVk48PnUpFW7MW8iUQdIHBwZhB+I9+Y6ndiK/mFyZpNGzcVBYUTIgvb9TKLuj27S1fwkWOdVGg5qWFbAzgAaEuF5/SEmJZ9EwOBNNm1Z9G2Rx6Wc3TwBSo4XTZGKPohDado+vFi/BjKFpTMGw6KYG5SSXARW2Tzf3YbdOydCWVb0EwCBNQzvHktv+0ib/dwlK992oEUulkiTY4Kul/TgjEPHNrScqWWTvpKuIl/7D5zZaTii6XIZcOTuz1jxD6sQ==');
CREATE TABLE consents (
    person_id    TEXT NOT NULL,
    client       TEXT NOT NULL,
    redirect_uri TEXT NOT NULL,
    at           DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (person_id, client, redirect_uri)
);
CREATE TABLE documents (
    reference TEXT PRIMARY KEY,
    at        DOUBLE PRECISION NOT NULL,
    sealed    TEXT NOT NULL
);
CREATE TABLE events (
    id     INTEGER PRIMARY KEY,
    at     DOUBLE PRECISION NOT NULL,
    name   TEXT NOT NULL,
    fields TEXT NOT NULL
);
INSERT INTO "events" VALUES(1,1798605449.76887,'upstream_paused','{"by": "gateway", "server": "jobs"}');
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
CREATE TABLE homes (
    owner   TEXT PRIMARY KEY,
    process TEXT NOT NULL
);
CREATE TABLE key_uses (
    digest TEXT PRIMARY KEY,
    at     DOUBLE PRECISION NOT NULL
);
INSERT INTO "key_uses" VALUES('23d69d3da610e7f91e23b50b107cfec0b09f16cea6153827229614351aaace33',1.79860544939800834655e+09);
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
INSERT INTO "labels" VALUES('key_b53a2cc96be4658c6b592668b10d6b2c','untrusted','mock.echo','alice',1.79860544796726250652e+09,1.79860545096726250641e+09,'a424a89767c60523');
CREATE TABLE mail (
    id        INTEGER PRIMARY KEY,
    recipient TEXT NOT NULL,
    sealed    TEXT NOT NULL,
    at        DOUBLE PRECISION NOT NULL
);
CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
INSERT INTO "meta" VALUES('master_key_salt','572525fe5bca29ff008c8f84c56671a0');
INSERT INTO "meta" VALUES('master_key_check','1:qRP2A3MHDHeuIdsBV/79TttNcY3Kbx45veb10Q==');
INSERT INTO "meta" VALUES('events_wanted','1');
INSERT INTO "meta" VALUES('config_files','{"file": [2567150, false]}');
INSERT INTO "meta" VALUES('console_names','{"key_groups": ["support"], "servers": ["wiki"]}');
CREATE TABLE paused_upstreams (
    name TEXT PRIMARY KEY
);
INSERT INTO "paused_upstreams" VALUES('jobs');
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
CREATE TABLE pinned_servers (
    server TEXT PRIMARY KEY
);
INSERT INTO "pinned_servers" VALUES('mock');
CREATE TABLE pins (
    server   TEXT NOT NULL,
    tool     TEXT NOT NULL,
    accepted TEXT,
    offered  TEXT,
    PRIMARY KEY (server, tool)
);
INSERT INTO "pins" VALUES('mock','echo','{"inputSchema":{"type":"object"},"name":"echo"}',NULL);
INSERT INTO "pins" VALUES('mock','write','{"inputSchema":{"type":"object"},"name":"write"}',NULL);
CREATE TABLE processes (
    id         TEXT PRIMARY KEY,
    renewed_at DOUBLE PRECISION NOT NULL,
    seen_at    DOUBLE PRECISION  -- always NULL, which stops earlier releases; see migrations/3.sql
);
CREATE TABLE result_chunks (
    result_id TEXT NOT NULL,
    part      TEXT NOT NULL,
    number    INTEGER NOT NULL,
    sealed    TEXT NOT NULL,
    PRIMARY KEY (result_id, part, number)
);
CREATE TABLE result_sizes (
    step           INTEGER NOT NULL,
    at             BIGINT NOT NULL,
    tool           TEXT NOT NULL,
    calls          BIGINT NOT NULL,
    returned_bytes BIGINT NOT NULL,
    saved_bytes    BIGINT NOT NULL,
    PRIMARY KEY (step, at, tool)
);
CREATE TABLE results (
    id           TEXT PRIMARY KEY,
    owner        TEXT NOT NULL,
    created_at   DOUBLE PRECISION NOT NULL,
    expires_at   DOUBLE PRECISION NOT NULL,
    stored_bytes BIGINT NOT NULL,
    sealed       TEXT NOT NULL
);
CREATE TABLE revoked_keys (
    digest     TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    revoked_at DOUBLE PRECISION NOT NULL
);
INSERT INTO "revoked_keys" VALUES('cfffcf49d8b485b308f1bbeedaf9a2cea8a07d01d1a6bb29d07e5fafd4c89a71','bob',1.79860544773781657213e+09);
CREATE TABLE slots (
    ticket  TEXT PRIMARY KEY,
    queue   TEXT NOT NULL,
    place   BIGINT NOT NULL,
    process TEXT NOT NULL
);
CREATE TABLE spent_tickets (
    id         TEXT PRIMARY KEY,
    expires_at DOUBLE PRECISION NOT NULL
);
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
INSERT INTO "tasks" VALUES('tsk_b2c4f6536ce743ca0ad6744de7559071','23d69d3da610e7f91e23b50b107cfec0b09f16cea6153827229614351aaace33','completed',NULL,NULL,1.79860544934005570408e+09,1.79860544942964982982e+09,1.79860550934005570416e+09,16384,'1:j8mLVRhH88YucNxfBzgXuufXiLxaccEkVnJMq9RD01pAcKvOvc4v3iX0Nb1RbINM/5GITpFgDA/a8TTJTY839P/bwKprPDaUeE8MUknxb/p/QKNm8KpyctnfjKKQSPjn/4pUKEIcZTnfxfCHySWMfQ7zizk/Ax3lp2+nEeTeIKu3PW+1LKbP8dHGh5w8ffLiotFhzM/ZXxgtCl4evA1uUy0DCPcAG7DE7xET1kJWmPwxfLTpmYhsRbEVUavdvKwo5rJ1J2QtXXn+As2FNfKMvhWYbSnqgpvVncow/UpYRFPGbOxlOKGIK1X/hIQ6RFluGV6Dz2F0/HJ2+eAYzAMkZi5PqB56jlZ4fSdxYViHrml1AtwOSf+ZfU/2874BZFVUQpzfM3xbFxLTmxHj8A==','1:eFeZzIAbg66cbajlLsh7YaMl57Cfo6JgJD9m231psU0m7KITCaZ8OD8TlvUC5givJ0i/a9ykMfxjhxzLEBtb2dVTOKpaABa9K8pAd0Kk9ReKU1HSzL5sZUmTfND8NlHQMJJiBsGVROQcNalDFoJqwIyVVBmfajnBTM1fznQtl5LNtFkdi3Hy1cBpfZcj6wrDo5Iqgu4tXotVvIUsQKjE6O1KYfDM4Wmmnhi/23pd7Sms0q2mQkNwZEWea0g=');
CREATE TABLE tokens (
    digest     TEXT PRIMARY KEY,
    grant_id   TEXT NOT NULL,
    kind       TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    generation BIGINT NOT NULL,
    binding    TEXT
);
CREATE TABLE tool_vectors (
    digest  TEXT PRIMARY KEY,
    vector  BLOB NOT NULL,
    used_at DOUBLE PRECISION NOT NULL
);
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
INSERT INTO "traffic" VALUES(60,1798605420,'mock',-1,3,0,688.97);
INSERT INTO "traffic" VALUES(60,1798605420,'',38,1,0,110.39);
INSERT INTO "traffic" VALUES(1200,1798604400,'mock',-1,3,0,688.97);
INSERT INTO "traffic" VALUES(1200,1798604400,'',38,1,0,110.39);
INSERT INTO "traffic" VALUES(10800,1798599600,'mock',-1,3,0,688.97);
INSERT INTO "traffic" VALUES(10800,1798599600,'',38,1,0,110.39);
INSERT INTO "traffic" VALUES(60,1798605420,'',41,1,0,197.45);
INSERT INTO "traffic" VALUES(1200,1798604400,'',41,1,0,197.45);
INSERT INTO "traffic" VALUES(10800,1798599600,'',41,1,0,197.45);
INSERT INTO "traffic" VALUES(60,1798605420,'',45,1,0,381.13);
INSERT INTO "traffic" VALUES(1200,1798604400,'',45,1,0,381.13);
INSERT INTO "traffic" VALUES(10800,1798599600,'',45,1,0,381.13);
INSERT INTO "traffic" VALUES(60,1798605420,'jobs',-1,2,0,1.9982999999999998408e+02);
INSERT INTO "traffic" VALUES(60,1798605420,'',40,1,0,151.57);
INSERT INTO "traffic" VALUES(1200,1798604400,'jobs',-1,2,0,1.9982999999999998408e+02);
INSERT INTO "traffic" VALUES(1200,1798604400,'',40,1,0,151.57);
INSERT INTO "traffic" VALUES(10800,1798599600,'jobs',-1,2,0,1.9982999999999998408e+02);
INSERT INTO "traffic" VALUES(10800,1798599600,'',40,1,0,151.57);
INSERT INTO "traffic" VALUES(60,1798605420,'',33,1,0,48.26);
INSERT INTO "traffic" VALUES(1200,1798604400,'',33,1,0,48.26);
INSERT INTO "traffic" VALUES(10800,1798599600,'',33,1,0,48.26);
CREATE INDEX people_by_version ON people (version);
CREATE INDEX grants_by_person ON grants (person_id);
CREATE INDEX tokens_by_grant ON tokens (grant_id);
CREATE INDEX accounts_by_version ON accounts (version);
CREATE INDEX approvals_by_call ON approvals (fingerprint, created_at);
CREATE INDEX approvals_by_state ON approvals (state, created_at);
CREATE INDEX approvals_untold ON approvals (expires_at) WHERE untold = 1;
CREATE INDEX calls_by_time ON calls (at);
CREATE INDEX calls_by_approval ON calls (approval_id, id) WHERE approval_id IS NOT NULL;
CREATE INDEX calls_by_person ON calls (person_id, id) WHERE person_id IS NOT NULL;
CREATE INDEX breaker_history_by_server ON breaker_history (server, id);
CREATE INDEX results_by_owner ON results (owner, created_at, stored_bytes);
CREATE INDEX results_by_expiry ON results (expires_at);
CREATE INDEX tasks_by_owner ON tasks (owner, state, updated_at, stored_bytes);
CREATE INDEX tasks_by_expiry ON tasks (expires_at);
CREATE INDEX client_sessions_by_use ON client_sessions (last_used);
CREATE INDEX slots_by_queue ON slots (queue, place);
COMMIT;
