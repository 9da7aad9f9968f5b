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
INSERT INTO "access_keys" VALUES('alice','23d69d3da610e7f91e23b50b107cfec0b09f16cea6153827229614351aaace33','everyone','file',1,1.79860606302718687059e+09,NULL);
INSERT INTO "access_keys" VALUES('bob','cfffcf49d8b485b308f1bbeedaf9a2cea8a07d01d1a6bb29d07e5fafd4c89a71','everyone','file',1,1.79860606302718687059e+09,NULL);
INSERT INTO "access_keys" VALUES('desk','a0036ca41c796ab5115c509716054e031cf24f391bd28d041434e766254d32b2','support','console',1,1.79860606498147726061e+09,NULL);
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
INSERT INTO "approvals" VALUES('apr_37239e29f53fc5c9','succeeded','console','23d69d3da610e7f91e23b50b107cfec0b09f16cea6153827229614351aaace33','alice',NULL,'mock.write','1e13d6504bb593b9e63d7b3571fc973c8ae0cec3e7e61b9b85e905e8be1dfad8','0399c427ec2ec878aa3e49f5beea50388c9556dfe1b1f89d7c6c77b68347f534:console:d8c48ee0af1569e84882e012ef8d3eddaf386d3050f630042a689ae5444f045f','e3dfb0205c82cea8',1.79860606539363169671e+09,1.79860606570790195466e+09,1.79860666551031112675e+09,1.79860606559903073303e+09,600.0,'console',NULL,0,'1:hRkAcptPwJaPy5LUWVYMux5XaEshLjXvsN2pNPfyKICLfSkip2GzLt/Ni5PbnHxrW4WWZgDWb8V2OHxXsqFESdjltqZwje7tqY0YFOy7N9yACMUt9XTAQYnT54X/93VeUE+V4YSTSE2bH9n4hEvv8CS6HRdvq65rUs3Qq1A=',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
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
INSERT INTO "breaker_history" VALUES(1,1.79860606331271314622e+09,'jobs','healthy','it answered','health',NULL,'e3dfb0205c82cea8',NULL);
INSERT INTO "breaker_history" VALUES(2,1.798606063394756794e+09,'mock','healthy','it answered','health',NULL,'e3dfb0205c82cea8',NULL);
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
INSERT INTO "calls" VALUES(1,1.7986060653402397633e+09,'e3dfb020-9','alice','mock','mock.echo','ok',76.74,16,161,NULL,'1:OheRbj6UZsd/vlGKw+Hj9xsR8KFiQcGQNx+yW4fO5x3jGTK0ud9HKed2pfQFLVsLnith5wgdSo57EFj9P7EURf61y4Z8yzlETc3anyGcn4b4EV0F9KCQwQEtuiVZ6g8NdkPlEczwTp/I0ihKYWG8n9IurQs4hnDvjw206TZ9rH+4GXWB2kIIdr5nrtevoSq1FMiEu5IzOiL/VLM6P4pnobTkt78Rkl4kbF2BXCU4NQK7pO+opp+WlvpRaFyHJoooZip5YTLgvMgjxr7ELvSFfPtokWTdO/OmU8rzv5cvdCxzlFKhdw==',NULL,NULL,'127.0.0.1',NULL,0);
INSERT INTO "calls" VALUES(2,1.7986060654432630539e+09,'e3dfb020-a','alice','mock','mock.write','approval_pending',79.22,7,461,'apr_37239e29f53fc5c9','1:zNNNpL5EmHUxJQhNiJhvP0jnhZg6YUmX45Xsatbma+HsJhqJEBQ2qd2iNc3hsJmjBGMjl8P+2Nf4Rw3dR7j+EMHqnEmGwrCUgHjq8Q0pWsOmYPwmhFlf2bVfR7qURw163ykQ7Bk29x5rUdTaTWJICiQubclPz9e11dbge6lqs6kbTP/CvzE29n1+mGLRG/TT341zxrDqyPg8tqC25K0YbOppwouKW1lpG5yFmWxixJkmkmKUNA+kh4W7oKdfHCBC4/osm6rGKGsgdKNU6LVdpEYoMK+OYryxH9m69hBfLvIadmIsddfM2lr2hCPRQ1O8d0GScHkacuiSwRNdSA7vg+GVrYlFRW6UtKEcrlmCSroxGOAlJYh/AFyvzGzSBhb/6aEm3HScbK1Vf8MU8anoyXg5u42BLKACXcmbvaEzMA/BgQ/x8sl8k/5/FyvS2FaK3KauB/2YmrQOkOvKAd9JKAj7epILk5+UsHkTLhVCiwKQIHrJAwxwIhPo5K4w3n1BP09pxx5Pu8XCVmmA1PdnVV+qLuE7PkHiPP+ubjLkDkB0R7hwtgMAvnHvklEjcCevvh6acDnpN1cZMOiczLz02gzha0eqO93DwZBnD4yeckDwEo1Inr6MlUbGVj4/8uqI/t7LvMUgCtbGa/dBn4b7zZ4KKiWBQ4Nasdj2XuNpuWz34N7Tu6TACQ==',NULL,NULL,'127.0.0.1',NULL,0);
INSERT INTO "calls" VALUES(3,1.79860606573791646954e+09,'e3dfb020-d','alice','mock','mock.write','ok',141.96,7,230,'apr_37239e29f53fc5c9','1:K0Csh5SCCyWF/9TznCVZzJ86PLiecmi4hbMfOKfweMJLST7emcWmyyr8tJiKYLls53UXSah9oUVQFP184rhopKNfMRTjpgD0z7TYyTfYXTzogkP4f5AnOoPIJGuOYQioIxc2IrXjR804EfKuVIJ9s8dmQKKj4W+cd32a3EfGt2v9OhJ4ex//OpgkWQSUBi6yfa7bm/muP1OXJ95IQInWqXYR4BATTeW/JvloM3HHhcfNgzdcF8V8+2RXR2H2epYqZk7igso5pgD13tGBFnmknWeoBje4oxseafDM7WbPo0NhUyQt6rSSLyaL7tSRb5baw/ZJ/SrWlIh7B1GP6N2SPCoEhFfqcEla7OGCOgEcnJMAifPTA8UL3mAvEnBt6j6rVg==',NULL,NULL,'127.0.0.1',NULL,0);
INSERT INTO "calls" VALUES(4,1.79860606581778097157e+09,'e3dfb020-e','alice','jobs','jobs.job','task',42.32,2,297,NULL,'1:lFV1j6z0GnLir5anSGu+mGmQb6TdgDr6OYPHBeb8yGKTORsfp4RjRUW6UWxp2JBnEPvmWWhvGgJAsDDNuSSE+HhOgk4gnFDj7XVBl1dYBg/vh4ofr+MvxB7sdZxlBk3aTpmElc362SERVrmZ7AUb73T7B2Dkw+YAcBpm+1oqe9Vpn0jPJDxsUOg8AhOpZe/ujfO3jh9w4tVOhy2wtaW26YJXAPquTkXbLLMyzuanObXksQh0QDcgVcN2s3FIF+mmeWQ5ts6BwuNgknjG46OG0ZNGXnU9lrtb91lk0tzn8iHSBK3QctuUcOBXW2Ho44i7h58iPxOMNXMhHJv4LkGP8VmzVNrajsbwyUnrwnOq6kqeVAhT/MOeWXB0CBQCeGPuAOTYBqY7BF4Rj7Wd0IF1gpeO7610hAf4MhedmfQrLsmncnJW44GCW65YOTMUXghRCmiXLpPaDBeVjv5NAedC',NULL,NULL,'127.0.0.1',NULL,0);
INSERT INTO "calls" VALUES(5,1.79860606591837954518e+09,'e3dfb020-f','alice','jobs','jobs.job','ok',46.9,49,160,NULL,'1:rLV6e9u7pkvzBY+R254vy6npuoOnRLMbNZYzPHHogTfa0OB1eFdAubSDGKmESwFd1/3MhPNdUs+9OJ8Ezups0KRdBifN3HMgITAjtdqS4R19USOueUGAfC019Low6Gc8EGut24Qmjv3xuvAfvK9fg8DvnCcwdguw5mlS4zYj983LtdduPIsXvOKSsrB8A9VjPn46UwdtZBpTudPNh7vZmHxco3tZEaje3zhF6DBiqZyVtszHQymS+q/xkj78QwRig19505l11y3SbAAhABVzei/gSVeVVh5PoIM9H9dHrnOoz+hnjR267w5DuEFx/X34Otpq+i28UTSbqien2anMjLcsUlFn',NULL,NULL,'127.0.0.1',NULL,0);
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
INSERT INTO "config_revisions" VALUES(1,1.79860606302748465539e+09,'file','first start','1:c9jK0sIOCvkvv5dwbVQG/EyC73IQxXqY54QNUh1ogTbwu0JsodB6grXQGMmzZWw6rjaQt4gDuN41FWhAUBgfqfdLh/Lq8HB4Kb3P+uT2melaqs16tlAMumpnz/pRtyX2qqCv306AAlPvnnvuJmfRNfZr1xrIJ8L/5pVELhBRghLid83mDKyVijg3D0kxn2wzKBl++qieLM9j9FnyYDwCXQG4fSOkUe2IpsZhjFsngfRGW3/XxHaanv+0RivoNkPgchriCX+HC111Q5pBYtUkqObis/6DXflu3ujYwrgIxkmfZHE10EBWqUdtdQhN31U9Y98XvV4GJGFTXSylU/qZ3Tai9pD6aHRya0ysmhcgH+WnoAPRFZ4kRnAAFlIFL28WNZhjkw+bJAyQzLXglOxTVyQkSU7E0iCXOaT6cMImJCCe0WAAi7a0678E1eAjGZpglMOmhxjGXQwl1RILZ34HXxCCzNM9tuPy/86KqR+/e9vx/j3OXZqZt1DUkD/yrco2ZAWqVXuEVHH6KuKjncZJ6Q6hDm4myrRfWzrahhGGhP1+MKiX2fnMEXcl4btdO2NnelA+S4k6LX4J9zN1sYbe0CKWmi/Db5oGq2zDW7R1ZHTtWcSwjKO9IpUiUvUWTPhc88UOS2lvx8ZG4zXfUuTZAwwBcRIH/cyBElYROMFRlOXXrM9kwLqzzi+nA5NMQfFdbj1hwoTuKo4v6ArczuzHbJDYx1H97m15uMYgAkhb2hn3GnvQCtWk2u3YB3UEtA+YblHslwSjdRSVmnrJIUDFg6GdoYOii7efDTtIAVPPNBqDF60/e45tVr9Fm7Kb6CFTpmuoDUL2ufBb32524U03cS5dXwQg009Nl2YxZxuwfM0E79E5T9P+AFLSGk3P/yjj3RorSY+83wjUEMlYZ9b8bEPvgRxPI8lZ9h7KBDnnShSkfVtA+8NqUptxKiGYXbd9ord9otVpzydu8CBHOTUF1U4Mw0bDK1uH3BFLwea9VEbf7Fk7B46+L9258Vwsk5xvwiOTW7SuNnuY2cITvzw6Pz8Eguzkxg7hCBTUZO5BrFvsByye7pTKofhJtELLaJozfnGUtV8mX/mW9qQINaKiAAjrCzo0vYgNoQNQPFEmEnX2FtenM+E=');
INSERT INTO "config_revisions" VALUES(2,1.79860606474949407578e+09,'console','added key group support','1:jPVOGP4wv++u6lFtMzJra9NUDNTyVHdyt4InZr9lUfOJPklh4+7dGUrMAfAHY6M/k1ZKOJK49kaKULeDUrETOAdO9B4XsC1P+cKvdP2CW7hpEB+AoNFY3e2U1P15LOvCuSK/AuHM2g4sfD4SH5Z4HZHx4MO0EOE+FrSKRMxec5vzwoSVv3WMoP0rxHUA5u+aj5apBL1Zwa+E1tbnzP9Yal+cupTK3v07l3AKIIFq4hhfITw+S4X2NzgN/oCeu4HnGy985A7QxlzvXhaAcglFOedZUrW644DEkUJSrFJLs5Xn+TqwRtqlMvo76xaTdo2dIGIU8xJaG2RUcrMEDHilwy8VReWDNLrCX1uSMLYDojUOMslFyVdw6Xpzsl63lmlhroovBmGeOqv8miqDYircUfw8n332IFueL41F+KYQCWP425pn4SUw9aUA0wAXxo8qRiC/bJkBDuDwEm0FvhFdz35NUf/ybW83gAlTGpEE5mRzgwN6haMSW4kHhc5mLe+q1CTcv2koHwNTxw1rCFlsq4igBM/SIv+FDe0y/PfGKZ3ykpMHHAXYsSBiUVHOzyVskODxjMH/I/q00BIG4xXzn6xhVOZIWgt792tzUZ18+Xdf/YKn0CunHIuN4FgmidcBbMFhjUEIAlvUq8eyIH5lhG5VtQHdssAADTXEU6kSXNJT9/v6s/JB7mjnB9Gv3JJPaYV7iWObQgsRjNtupD0n2jRSVm2aDUL5/NLxTwLBwNiCEEc7/owDoShbY6mgZbfmzf01xAtuqTOvlClW5dlFUtM6k4ua7qepzG8SaUye16HB6hlfg1helzmYOOLnDuSsz9LJkjIYxTCCRJY+22+1HdFrB2XzoxbH22cV7pvNp7EyzeHXD4A+6GDTeSbIJK6Hwe0odX+26JgR2dRfT+oAKt7iN3EmJD10EsLoUMTZVjUP1RACliHIp8Bbsx3zpU/et8kb5sVH1NEjF0x33K2dl3fqjP8rsfURS1E3pyAsdmzrptfShI2UtUEVF1ZXBbjiSP2xxYzCLVaxFV8vKLGpTe1rIYjnkapRfAPAD66ZQRtdXfzT8moCCj52ntsBtvhKaqUrtnk9PGdRghcBe1KlLfyxiBMJNXetwbGzpSD5p/ndRGOm2Kl3R7HEwBTd+VKBENOqmbxIHHMyEPOhHVjIe8NLTXkjdDuoG4YO7I3QFRTkF08QIXdk4OCGGeiUangnP6kJkpclokclsFhpc0PGLzOKrg==');
INSERT INTO "config_revisions" VALUES(3,1.79860606488303279874e+09,'console','added server wiki','1:1B6EOI3WzUeWf+HqpWlPxHmUnSdb9mQJ6SvYohz636HhJWULD1gpM+q//dbMDqVWoaNLKXPgF10aPs6JTQRBsr2i59ijWUvy/+xCLz+543n+Daqi984bR0YZ+BCkVbcSO7Hgqike0l09YhYATsk1Scfq41jJ3mdggipRCtW/Z9OEKv6y4iDqncjodZqKPkarRr7Q3dZVwrN/Bh3VgMjLsldWU3vSSAKKZAFzD8RNIid+vuLygHPLouWOItvdk4WgCbjZMenkufG8tz9D9wS9wcYCYcG0D48mkUnGLu9cHGCa+0YJ5dz43tljNB5JPPUXACiUNGhbCYL7VDVm62CcD2BZvy7VsDUXHeLUQQM29EpQqjxwbxVIv3hc5gM1vlgUaBwgMG9uvMWa/DN6M+oMqZKdgg3TXX639sErxhnO2KkG2v4Eg+udN8L1v8ZOKPDIy017+ryk2hAxxwZlA7XlM171RQOUzZMm9D2SVwrG2YHjJDGPt0ZFQy5ZGVAJIL0Czw3ZF8A9R5GHaoOUZn9qm8xWj/zNRiGmQSmeMDTSUTsDLI3mvWr1/gpbXmkPYgArIh8gZIWnt0D0YdDsolyWkYxV3+auBZQnIKCbVXofMdMBa5S4oC46sPd5+crBNtd4kQtf1+8awyAZ1Ssal+9I+Kja1joc58ijiIGGL5zSEd78qAJRRpUyJuO+6eU5PBxWRekQMOux6F4WIUA9FcgU+Aa2pvrCJPDMdBGcp8BgisSd+sOcEP7CTT7DcStZrI2YAhhz6lS2sVdV1YbPatKYWRsMnCe+LTk9mJI/DcjsedDdG44Rgnn0ZNRx468pSYhAS9fx+is3aia+01S8EbdMfuH8Xu48Hu6DyjD0uIrcbRedq5rfXV1qk1YVOp9d5aCW9bNWOVYX6Of5Hp+ZvQkITzQ27rTZWHXSQoXqm35f4mDMZjDR+eDnavY8FHdYjD7SIsgHTb5x+iRoNcjSa2b0hVuu4IWyWl3UTWEpE151+CTpLTZFFNybGcm39exNNXswMYcaYFZ/+nHst+gRWGI/OcHpe9E4s433WwDliq6NJJtQ5eqoTpFOtygYX7XKgBgK44Q4M70orb7fiDgxbwaPTpT7fe1VKA18YvguZ/il1KEf3v8A7IyPt/SjNskDMN5Hxkv0Xk+p7Ap9WcYM6f34tBkZE4ZTyM9XtP7lQmqgxzorVndG4CyZq6KAh7tQIXADfEk/+oSSfgzuTNcELRoiwHp6RCHoF/nCC2fo4ZvRmIMdainarrBiLx8qFSB/0VgXtdRAOFqYOnaTLwKsGP0ij+TVC2+81Xw40C0acj3LKLFJmNOKG5EdIZW0Tk0dGankULPl1awJfYTdl3DHoHyBtrqxDqEHyjrkYqFmibt5FYEiM0IYo6z17w==');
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
INSERT INTO "events" VALUES(1,1.79860606614123272892e+09,'upstream_paused','{"by": "gateway", "server": "jobs"}');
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
INSERT INTO "key_uses" VALUES('23d69d3da610e7f91e23b50b107cfec0b09f16cea6153827229614351aaace33',1.79860606584406113625e+09);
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
INSERT INTO "labels" VALUES('key_b53a2cc96be4658c6b592668b10d6b2c','untrusted','mock.echo','alice',1.79860606531428861613e+09,1.79860606831428861615e+09,'94d63ac60a0b4622');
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
INSERT INTO "meta" VALUES('master_key_salt','7a6bcfc769c9e6057fb5817229a75f5d');
INSERT INTO "meta" VALUES('master_key_check','1:ER5PfBjVQ6tSfx1sPA4i+BLyrUrrMJj8m/0nOA==');
INSERT INTO "meta" VALUES('events_wanted','1');
INSERT INTO "meta" VALUES('config_files','{"file": [2441390, false]}');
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
    server     TEXT PRIMARY KEY,
    -- 1 from an upgrade until its next listing, if it was pinned before instructions were
    tools_only INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "pinned_servers" VALUES('mock',0);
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
INSERT INTO "revoked_keys" VALUES('cfffcf49d8b485b308f1bbeedaf9a2cea8a07d01d1a6bb29d07e5fafd4c89a71','bob',1.79860606515488195421e+09);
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
INSERT INTO "tasks" VALUES('tsk_1ad3a2f506e79a433916544dcace674c','23d69d3da610e7f91e23b50b107cfec0b09f16cea6153827229614351aaace33','completed',NULL,NULL,1.79860606577751111988e+09,1.79860606589258527755e+09,1.79860612577751111983e+09,16384,'1:f/dA4VSDMmzOQ9eD/R+vaH+785QmRZFHPy3YAllCZife55XbK+7qfQeztzcPrr3QFwF6I/Udl11apX0wCRYSv5rbYloDzC4J3O7Xm5bI/w66eaNm9lI3WEXyVWqMlblRElH2rj3CVRgB4elS+DzpWF7Qm0jHxIhLtQsLTJX88/RhYKJAxyeAaIXlDuvE+itljQEzb3wNuq+2IaW2gjjrmWdUcZj+D9qx/wCCYdl75UEVYOEArRhpeqnmYbo9QuPEIMPKzTlDQXHWM/AHI+W65kJeG+b+6SuyZCmq1RP0wfcy/hPQlWaD6Enfmb5e5RqNjhsJmPy5Dbt7QZGyU+38OnvIwvqRQ5N+VckCPiLAmC/7KCD0/1N7KjW+w5W1Opp2RmI9FfMZn86K2Hpvew==','1:G0I+Tqfl+ir/EHQr3envHGPNSS0/BYJm9UBgiTRsyzNiD2IxyhvK0Aqi/geD8CUNWSt4xtq6ITS/SilMG2QYixIV+Czjf7GrbiONOTDG+zCv44VpzWCaZWW21BJtxpBSvjY7EJMQD9+3iri3M1qpvdXEwxs708Eqk86QX8CJaaEKV53f8ziogNJI8QpgygMKwVByKxmapjtJ9+QxxNmBuSDmxK4qY8pQ8bDKCwPom91wiv+d40KVnRcVCm0=');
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
INSERT INTO "traffic" VALUES(60,1798606020,'mock',-1,3,0,2.97919999999999959069e+02);
INSERT INTO "traffic" VALUES(60,1798606020,'',36,2,0,1.55959999999999979541e+02);
INSERT INTO "traffic" VALUES(1200,1798605600,'mock',-1,3,0,2.97919999999999959069e+02);
INSERT INTO "traffic" VALUES(1200,1798605600,'',36,2,0,1.55959999999999979541e+02);
INSERT INTO "traffic" VALUES(10800,1798599600,'mock',-1,3,0,2.97919999999999959069e+02);
INSERT INTO "traffic" VALUES(10800,1798599600,'',36,2,0,1.55959999999999979541e+02);
INSERT INTO "traffic" VALUES(60,1798606020,'',39,1,0,141.96);
INSERT INTO "traffic" VALUES(1200,1798605600,'',39,1,0,141.96);
INSERT INTO "traffic" VALUES(10800,1798599600,'',39,1,0,141.96);
INSERT INTO "traffic" VALUES(60,1798606020,'jobs',-1,2,0,89.22);
INSERT INTO "traffic" VALUES(60,1798606020,'',33,2,0,89.22);
INSERT INTO "traffic" VALUES(1200,1798605600,'jobs',-1,2,0,89.22);
INSERT INTO "traffic" VALUES(1200,1798605600,'',33,2,0,89.22);
INSERT INTO "traffic" VALUES(10800,1798599600,'jobs',-1,2,0,89.22);
INSERT INTO "traffic" VALUES(10800,1798599600,'',33,2,0,89.22);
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
