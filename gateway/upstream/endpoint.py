"""Where an HTTP upstream is, and how the gateway identifies itself to it."""

import copy
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from gateway.config.model import Api, Server
from gateway.errors import UpstreamFailure
from gateway.net.basic_auth import basic_authorization
from gateway.net.http_client import HttpPool, Reply, Url, bad_response
from gateway.net.proxy import proxy_for
from gateway.net.tls import client_cert_of
from gateway.upstream.account import Account
from gateway.upstream.credentials import AccountRequired, ClientCredentials, TokenRejected
from gateway.upstream.echoed_credentials import CredentialMask
from gateway.upstream.redaction import Redactor

# These statuses are about whoever asked, and say nothing of the upstream's health.
REFUSALS = (401, 403, 429)


class Endpoint:
    """An HTTP upstream's URL, credentials and connection pool."""

    def __init__(self, url: str, settings: Server | Api, shared_account: Account | None = None) -> None:
        """`shared_account` is the gateway's own, or one that an admin has offered for listing and health checks."""
        self.url = Url(url)
        self.origin = f"{self.url.scheme}://{self.url.netloc.decode()}"
        self.pool = HttpPool(self.url, settings.ca_file, settings.proxy, client_cert=client_cert_of(settings))
        self._credential = credential = settings.credential
        self._tokens = ClientCredentials(settings.oauth, settings) if settings.oauth else None
        given = settings.headers if isinstance(settings, Api) else settings.extra_headers
        self._headers = {name.lower(): value.get_secret_value() for name, value in given.items()}
        if isinstance(settings, Server) and settings.auth_header:
            self._headers["authorization"] = settings.auth_header.get_secret_value()
        elif self.url.userinfo:
            self._headers.setdefault(
                "authorization", basic_authorization(self.url.username, self.url.password)
            )
        self._configured = dict(self._headers)
        with suppress(UpstreamFailure):  # each request reports it
            if proxy := proxy_for(settings.proxy, self.url):
                self._configured |= proxy.headers  # a proxy's error page may quote the request
        # For the raw messages of an MCP server.
        self.mask = CredentialMask([*self._configured.items(), ("", url)], self._recent_tokens)
        self._account: Account | None = None
        self._offered: Account | None = None
        if credential and credential.per == "gateway":
            self._act_as(shared_account)
        elif credential and not (self._tokens or self._replaced_headers() & self._headers.keys()):
            self._offered = shared_account  # used only once the upstream has refused a request with none
        self._redactor: tuple[tuple[str, ...], Redactor] | None = None

    def for_account(self, account: Account) -> "Endpoint":
        """The same place and connections, with a person's account in place of the shared credential."""
        personal = copy.copy(self)
        personal._act_as(account)
        return personal

    def _act_as(self, account: Account | None) -> None:
        assert self._credential is not None
        self._account, self._offered, self._redactor = account, None, None
        self.mask = self.mask.with_tokens(self._recent_tokens)
        self._headers = {
            name: value for name, value in self._headers.items() if name not in self._replaced_headers()
        }
        if self._credential.type != "assertion":
            self._tokens = None

    def _replaced_headers(self) -> set[str]:
        """An assertion only says who is calling, so the gateway's own credential goes beside it."""
        assert self._credential is not None
        name, _ = self._credential.header_for("")
        return {name} if self._credential.type == "assertion" else {name, "authorization"}

    def _recent_tokens(self) -> tuple[str, ...]:
        return (self._tokens.recent if self._tokens else ()) + (self._account.recent if self._account else ())

    @property
    def redactor(self) -> Redactor:
        """Masks the credentials that a reply may echo, among them the latest OAuth tokens."""
        tokens = self._recent_tokens()
        if self._redactor is None or self._redactor[0] != tokens:
            named = {f"token {n}": token for n, token in enumerate(tokens)}
            self._redactor = tokens, Redactor(self._configured | named, self.url)
        return self._redactor[1]

    async def check(self, path: str) -> None:
        """A health check: GET on this origin, where any 2xx is good."""
        url = self.url.join(path).copy_with(scheme=self.url.scheme, netloc=self.url.netloc)
        async with self.request("GET", {}, url=url) as reply:
            if not 200 <= reply.status < 300:
                failure = bad_response(f"answered its health check with HTTP {reply.status}")
                failure.fault = reply.status not in REFUSALS
                raise failure
            await reply.read(64 * 1024)

    async def fetch_tokens(self) -> None:
        """Get them now if need be, so that the next request does not fail for lack of one."""
        if self._tokens:
            await self._tokens.authorization()
        if self._account:
            await self._account.secret()

    def request(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        url: Url | None = None,
        cookies: str = "",
    ) -> AbstractAsyncContextManager[Reply]:
        """`cookies` are sent after any that the config or the account gives."""
        sent = {**self._headers, **headers}
        if self._tokens or self._credential:
            return self._request_with_token(method, url or self.url, sent, body, cookies)
        return self.pool.request(method, url or self.url, _with_cookies(sent, cookies), body)

    @asynccontextmanager
    async def _request_with_token(
        self, method: str, url: Url, headers: dict[str, str], body: bytes | None, cookies: str
    ) -> AsyncIterator[Reply]:
        account, secret = self._account, ""
        if self._tokens:
            headers["authorization"] = await self._tokens.authorization()
        if account and self._credential:
            name, value = self._credential.header_for(secret := await account.secret())
            headers[name] = value
        async with self.pool.request(method, url, _with_cookies(headers, cookies), body) as reply:
            if reply.status in (401, 403):
                await self._explain_refusal(reply, headers, account, secret)
            yield reply

    async def _explain_refusal(
        self, reply: Reply, sent: dict[str, str], account: Account | None, secret: str
    ) -> None:
        if self._tokens and reply.status == 401:
            self._tokens.invalidate(sent["authorization"])
            raise TokenRejected
        if account:
            if failure := await account.refused(
                secret, reply.status, reply.headers.get("www-authenticate", "")
            ):
                raise failure
        elif self._offered or self._account:  # another request may have switched to it meanwhile
            self._act_as(self._offered or self._account)
            raise TokenRejected
        elif self._credential and not self._replaced_headers() & sent.keys():
            wanted = (
                "connect one"
                if self._credential.per == "gateway"
                else "connect theirs, and let it list the tools"
            )
            raise AccountRequired(
                f"answered HTTP {reply.status}: it needs an account, so an administrator must {wanted}"
            )


def _with_cookies(headers: dict[str, str], cookies: str) -> dict[str, str]:
    """A cookie that is already in `headers` wins over one of the same name."""
    if not cookies:
        return headers
    given = [pair.strip() for pair in headers.get("cookie", "").split(";") if pair.strip()]
    taken = {pair.partition("=")[0] for pair in given}
    added = [pair for pair in cookies.split("; ") if pair.partition("=")[0] not in taken]
    return {**headers, "cookie": "; ".join(given + added)}
