"""``CROSSWIRE_MEMORY``: caps such as ``cuda:0=8GiB,cpu=512M``, or one size for every device."""

from collections.abc import Collection, Sequence

from crosswire import settings
from crosswire.errors import SettingError, UnsupportedError
from crosswire.plugin import Device


def parse(backends: Collection[str]) -> dict[str | None, int]:
    """The cap in bytes for each device or backend that is named, and under None for the rest."""
    caps = {}
    for item in settings.names("MEMORY"):
        who, equals, amount = item.rpartition("=")
        size = settings.nbytes(amount)
        if not size or (equals and not who):
            raise SettingError(
                f"CROSSWIRE_MEMORY has {item!r}: write 8GiB, or cuda:0=8GiB,cpu=512M"
            )
        if who and who.partition(":")[0] not in backends:
            raise SettingError(
                f"CROSSWIRE_MEMORY names {who!r}, but the backends are "
                f"{', '.join(backends) or 'none'}"
            )
        caps[who or None] = size
    return caps


def impose(caps: dict[str | None, int], backend: str, devices: Sequence[Device]) -> None:
    """Cap the devices of one backend. The most particular entry counts."""
    ids = [str(device) for device in devices]
    if ids and (odd := [w for w in caps if w and w.startswith(f"{backend}:") and w not in ids]):
        raise SettingError(f"CROSSWIRE_MEMORY names {odd[0]!r}, but there are {', '.join(ids)}")
    for device in devices:
        if size := caps.get(str(device)) or caps.get(backend) or caps.get(None):
            try:
                device.limit_memory(size)
            except UnsupportedError as error:
                raise SettingError(
                    f"CROSSWIRE_MEMORY covers {device}, but {error}: name the others one by one"
                ) from None
