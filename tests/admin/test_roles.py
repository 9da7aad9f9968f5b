"""Every route of the admin API, with every role."""

import re

from tests.support.admin_api import document

PUBLIC = {"POST /session", "GET /login-options"}
# These keep a person to what is their own, which their own tests check.
FOR_EVERYONE = {"GET /session", "DELETE /session", "POST /playground", "POST /explain"}
FOR_EVERYONE |= {"GET /approvals", "GET /approvals/{approval_id}"}
FOR_EVERYONE |= {
    f"POST /approvals/{{approval_id}}/{verb}" for verb in ("approve", "reject", "withdraw", "check")
}
POSTS_THAT_ONLY_READ = {"POST /preview"}


async def test_every_route_checks_the_role(start_company):
    company = await start_company()
    paths = (await document(company.gateway))["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    reads = {route for route in routes if route.startswith("GET ")} | POSTS_THAT_ONLY_READ
    own = FOR_EVERYONE | {route for route in routes if re.search(" /me(/|$)", route)}
    own.remove("POST /me/accounts/{name}/offer")
    expected = {
        None: PUBLIC,
        "ann": PUBLIC | own,
        "sam": PUBLIC | own | reads,
        "ada": routes,
    }
    for account, allowed in expected.items():
        browser = await company.browser(account).sign_in_to_console() if account else company.browser()
        admitted = set()
        for route in sorted(routes, key=lambda route: route == "DELETE /session"):
            method, path = re.sub(r"\{\w+\}", "1", route).split()
            response = await browser.api(method, path)
            assert response.status_code < 500, route
            if response.status_code != (403 if account else 401):
                admitted.add(route)
        assert admitted == allowed, account


async def test_the_session_says_who_one_is(start_company):
    company = await start_company()
    assert (await company.browser().api("GET", "/login-options")).json() == {"sign_in": True}
    for account, role in {"ann": None, "sam": "auditor", "ada": "admin"}.items():
        browser = await company.browser(account).sign_in_to_console()
        session = (await browser.api("GET", "/session")).json()
        assert (session["person"], session["role"]) == (f"{account}@example.com", role)
