"""The address guard, as a pure check: nothing here opens a socket."""

import pytest

from layby.delivery.addresses import check_resolved, check_url, shown
from layby.domain.errors import Invalid


@pytest.mark.parametrize(
    "host", ["169.254.0.1", "0xA9FE0001", "2851995649", "[fe80::1]", "[::ffff:169.254.0.1]"]
)
def test_a_link_local_endpoint_is_refused_unless_allowed(host):
    with pytest.raises(Invalid, match="LAYBY_ALLOW_LINK_LOCAL"):
        check_url(f"http://{host}/retry", allow_link_local=False)
    check_url(f"http://{host}/retry", allow_link_local=True)


@pytest.mark.parametrize("address", ["169.254.0.1", "fe80::1%eth0"])
def test_so_is_a_name_that_resolves_to_one(address):
    with pytest.raises(PermissionError, match="link-local"):
        check_resolved(address, allow_link_local=False)
    check_resolved(address, allow_link_local=True)


def test_only_http_and_https_are_endpoints():
    for url in (
        "http://127.0.0.1:9000/retry",
        "HTTPS://billing.example/retry?a=b",
        "http://[::1]/",
        "http://my_app/",
    ):
        check_url(url, allow_link_local=False)
    for url in ("file:///tmp/retry", "ws://billing.example/", "//billing.example/", "http:///retry"):
        with pytest.raises(Invalid, match="http"):
            check_url(url, allow_link_local=False)


def test_an_endpoint_is_shown_without_its_secrets():
    assert shown("https://user:hunter2@billing.example/retry?key=hunter2") == "https://billing.example/retry"
