"""TLS settings that trust only the root CA in the party's own kit.

FLARE's own settings also trust the operating system's authorities, and accept a certificate
without a name as anyone's.
"""

import asyncio
import ssl

from wardround.engines.flare.kits import Kit


def tls_context(kit: Kit) -> ssl.SSLContext:
    """Require both ends to show a certificate that the kit's root CA has signed."""
    listens = kit.record.site is None
    # Unlike create_default_context, this starts with no authority at all.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if listens else ssl.PROTOCOL_TLS_CLIENT)
    # A certificate names a party and not a host, so that the coordinator can move.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(kit.trusted_file)
    context.load_cert_chain(kit.identity_file)
    return context


def certified_name(connection: asyncio.StreamWriter) -> str | None:
    """The peer's Common Name, if its certificate has exactly one."""
    subject = (connection.get_extra_info("peercert") or {}).get("subject", ())
    names = [value for entry in subject for key, value in entry if key == "commonName"]
    return names[0] if len(names) == 1 else None
