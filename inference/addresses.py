"""What a host name or an address says about where it leads."""

from ipaddress import ip_address


def is_loopback(host: str | None) -> bool:
    """Whether it can only be this machine. No name is looked up."""
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"
