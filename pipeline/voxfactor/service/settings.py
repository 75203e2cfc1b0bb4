"""The address and limits of the service. The command line reads their defaults, so this module imports little."""

import ipaddress
import math
from dataclasses import dataclass

from voxfactor.api.paths import PathLike
from voxfactor.errors import SettingsError
from voxfactor.resources import count_usable_cores


@dataclass(frozen=True)
class Address:
    """A listening address on which the token and the audio cannot cross a network unencrypted."""

    host: str = "127.0.0.1"
    port: int = 8000
    tls_cert: PathLike | None = None
    tls_key: PathLike | None = None
    behind_tls_proxy: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise SettingsError("invalid_value", "port", f"it is {self.port}; use 1 to 65535, or 0 for any free port")
        if bool(self.tls_cert) != bool(self.tls_key):
            location = "tls_key" if self.tls_cert else "tls_cert"
            raise SettingsError("missing_setting", location, "TLS needs two files; pass both --tls-cert and --tls-key")
        if not (self.ip_address.is_loopback or self.tls_cert or self.behind_tls_proxy):
            message = (
                f"{self.host} is not a loopback address, so the token and the audio would cross the network "
                "unencrypted; pass --tls-cert and --tls-key, or --behind-tls-proxy if a proxy provides TLS"
            )
            raise SettingsError("tls_required", "host", message)

    @property
    def ip_address(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        """`host` as an IP address. Names are not resolved, so the address that is checked is the one that is bound."""
        try:
            return ipaddress.ip_address("127.0.0.1" if self.host == "localhost" else self.host)
        except ValueError:
            message = f'"{self.host}" is not an IP address; use one such as 127.0.0.1 or ::1'
            raise SettingsError("invalid_value", "host", message) from None


@dataclass(frozen=True)
class Limits:
    """The bounds on the work and memory of the service. `serve` describes each."""

    workers: int | None = None
    max_queue: int = 32
    max_upload_mb: float = 32
    max_audio_seconds: float = 600
    upload_timeout_seconds: float = 60

    def __post_init__(self) -> None:
        if self.max_queue < 0:
            raise SettingsError("invalid_value", "max_queue", f"it is {self.max_queue}; use 0 or more")
        for name in ("workers", "max_upload_mb", "max_audio_seconds", "upload_timeout_seconds"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise SettingsError("invalid_value", name, f"it is {value:g}; use a finite number above 0")

    @property
    def worker_count(self) -> int:
        """`workers`, or else the number of cores that the process may use."""
        return self.workers or count_usable_cores()
