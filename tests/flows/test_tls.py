import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from distributed import Security

from distractor.flows.tls import use_tls_workaround


def create_tls_pair(security):
    client, server = socket.socketpair()
    with ThreadPoolExecutor(1) as executor:
        accepted = executor.submit(security.get_listen_args("scheduler")["ssl_context"].wrap_socket, server, True)
        return security.get_connection_args("client")["ssl_context"].wrap_socket(client), accepted.result()


def test_connection_survives_a_failed_connection_on_the_same_thread():
    security = Security.temporary()
    previous_class = ssl.SSLContext.sslsocket_class
    with use_tls_workaround():
        (broken, broken_peer), (healthy, peer) = create_tls_pair(security), create_tls_pair(security)
    assert ssl.SSLContext.sslsocket_class is previous_class is ssl.SSLSocket
    peer.send(b"first")
    assert healthy.recv(5) == b"first"  # reading post-handshake messages later would clear the queue
    broken_peer.close()
    with broken, suppress(OSError):
        broken.recv(5)  # OpenSSL responds to the unexpected EOF with an alert, which it cannot send
    with healthy, peer:
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(5)
        peer.send(b"still")
        assert healthy.recv(5) == b"still"
