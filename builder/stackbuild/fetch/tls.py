"""A TLS socket that halves the CPU time of a large download."""

import ssl
from contextlib import suppress

_FULL_RECORD = 16_000  # bytes; the most is 16,384


class GatheringSocket(ssl.SSLSocket):
    """A plain one gives a record at a time, and each costs more in the HTTP library than it did to
    decrypt. This one adds the records that have already arrived, and waits for none of them."""

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        records = [super().recv(buflen, flags)]
        if len(records[0]) < _FULL_RECORD:
            return records[0]
        timeout = self.gettimeout()
        self.setblocking(False)
        try:
            with suppress(ssl.SSLWantReadError):
                while len(records[-1]) >= _FULL_RECORD and (buflen := buflen - len(records[-1])):
                    records.append(super().recv(buflen, flags))
        finally:
            self.settimeout(timeout)
        return b"".join(records)

    def settimeout(self, value: float | None) -> None:
        """httpcore sets it for each read, and each time would give up the GIL."""
        if value != self.gettimeout():
            super().settimeout(value)
