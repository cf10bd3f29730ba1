"""Prevent one failed TLS connection from failing the others on its thread. All Dask connections share one thread.

A peer that disconnects can leave an error in OpenSSL's queue for the thread. Python does not clear it, and reports it
again for the next connection that would block: https://github.com/python/cpython/issues/148594

Importing this module changes nothing. A Dask process applies it with `--preload distractor.flows.tls`.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class _ErrorClearingSocket(ssl.SSLSocket):
    def close(self) -> None:
        super().close()
        # Python has no call that clears the queue, but does so when it rejects a list of ciphers.
        with suppress(ssl.SSLError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")


def dask_setup(server: object) -> None:
    """Dask calls this in a scheduler, nanny or worker that preloads the module."""
    ssl.SSLContext.sslsocket_class = _ErrorClearingSocket


@contextmanager
def use_tls_workaround() -> Iterator[None]:
    """Apply the workaround to the connections that are opened within the block."""
    previous = ssl.SSLContext.sslsocket_class
    dask_setup(None)
    try:
        yield
    finally:
        ssl.SSLContext.sslsocket_class = previous
