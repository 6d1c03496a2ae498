"""HTTP requests that do not go through rattler, with the same proxies. It is slow to import."""

from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.utils import should_bypass_proxies

from gpuforge.conda import gateway


def proxies_for(url: str) -> dict[str, str]:
    """Return the proxies that pixi's settings give for the address, by scheme."""
    settings = gateway.variables()
    proxies = {scheme: proxy for scheme in ("http", "https") if (proxy := settings.get(f"{scheme}_proxy"))}
    return {} if not proxies or should_bypass_proxies(url, settings.get("no_proxy")) else proxies


class _Adapter(HTTPAdapter):
    """Chooses the proxy for each request, since a redirect may lead to another host."""

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        options["proxies"] = proxies_for(request.url or "") or options["proxies"]
        options["timeout"] = gateway.timeout_seconds()
        return super().send(request, *arguments, **options)


def open_session() -> requests.Session:
    """Return a session with gpuforge's proxies, timeout and retries."""
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(max_retries=gateway.TRIES - 1))
    return session
