# Most settings, with their defaults where they have one. docs/reference/configuration.md is the reference.
# ${NAME} is read from the environment. This file needs GITHUB_TOKEN and CI_KEY.
version: 1

listen: 127.0.0.1:7890            # 0.0.0.0:7890 accepts other hosts
# tls: {cert: cert.pem, key: key.pem}
state: gateway.db                 # paths are relative to this file
allowed_origins: []               # browser origins besides the gateway's own
proxy: none                       # for outbound requests: a URL, or env for HTTPS_PROXY and NO_PROXY
trusted_proxies: []               # reverse proxies whose X-Forwarded-For is believed

# People sign in with their company account; see docs/how-to/sign-in.md.
# public_url: https://mcp.example.com
# sign_in:
#   issuer: https://login.example.com
#   client_id: gateway            # with the redirect URI https://mcp.example.com/oauth/callback
#   client_secret: ${OIDC_SECRET}
#   groups: {engineering: developers, "domain:example.com": assistants}
#   roles: {admin: [platform], auditor: [security]}
#   access_token_secs: 900        # also how soon a closed account takes effect

# Audit events and traces for your own tools; see docs/how-to/monitor.md.
# audit: {stream: audit.jsonl}    # or stdout
# telemetry: {otlp_endpoint: "http://collector:4318", sample: 0.1}

limits:
  max_request_bytes: 8388608
  max_json_depth: 100
  drain_secs: 30                  # how long running calls get at shutdown

approvals:
  wait_secs: 30                   # how long a call is held for an administrator
  ttl_secs: 600
  fallback: console               # or chat; for clients that cannot ask their user

servers:
  github:                         # its tools are listed as github.TOOL
    description: Company GitHub
    endpoint: https://mcp.example.com/mcp
    auth_header: Bearer ${GITHUB_TOKEN}
    extra_headers:
      X-Team: platform
    tags: [internal]
    timeout_secs: 50
    max_concurrency: 8            # for each access key; the default is no limit
    rate_limit: {requests_per_second: 20}
    circuit_breaker: {failures: 5, cooldown_secs: 30}
    tools:                        # by the upstream's own names; * and ? are wildcards
      "admin_*": {enabled: false}
      "merge_*": {approval: required, approver: console}
      search_code:
        description: Search the code of every company repository.

  browser:
    description: A headless browser, with one session for each client
    endpoint: http://127.0.0.1:8931/sse
    transport: sse                # the default is streamable_http
    connection_type: stateful     # the default is stateless
    idle_timeout_secs: 300
    tags: [sandbox]

  # Accounts at an upstream; see docs/how-to/upstream-accounts.md. All but `per: gateway` need sign_in.
  # tracker:
  #   endpoint: https://tracker.example.com/mcp
  #   credential: {type: oauth}                   # each person logs in there
  #   # credential: {type: oauth, per: gateway}   # an admin logs in once, for all callers
  #   # credential: {type: token}                 # each person pastes a token
  #   # credential: {type: exchange, audience: "api://tracker"}
  #   # credential: {type: assertion}             # a signed JWT says who is calling

  tickets:                        # a REST API with no OpenAPI document; see docs/how-to/add-a-rest-api.md
    endpoint: https://tickets.example.com/api
    connection_type: rest_bridge
    extra_config:
      operations:
        - {operation_id: get_ticket, description: Read one ticket., method: GET, path: "/tickets/{id}"}

# `openapi inspect DOCUMENT --policy` prints an entry like this one.
# apis:
#   weather:
#     enabled: true
#     document: weather.openapi.yaml
#     base_url: https://weather.example.com/v1
#     operations:
#       getWeather: {enabled: true, read_only: true}
#       createAlert: {enabled: true, read_only: false, approval: required}

key_groups:
  developers:
    mcp_tool_acl:                 # denied_tools first, then allowed_tools, then allowed_tags
      denied_tools: ["*.delete_repo"]
      allowed_tools: ["github.*"]
      allowed_tags: [sandbox]

  assistants:
    description: Read-only, for model APIs that refuse dots in tool names
    mcp_tool_acl:
      allowed_tools: ["github.list_*", "github.get_*", "github.search_code"]
    tool_names: portable          # github__list_issues
    result_budget_tokens: 8000    # a larger result becomes an outline, and read_result has the rest
    code_mode: true               # run_code calls these tools from sandboxed Python
    redact: [secrets, payment_cards]  # in what comes back: [redacted:secrets]

# `keys create NAME --group GROUP` makes keys that need no entry here.
access_keys:
  ci:
    group: developers
    key: ${CI_KEY}                # at least 16 characters; or give key_sha256
    # expires_at: 2031-06-30      # midnight UTC, at the start of that day
