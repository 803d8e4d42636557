"""What lies between a client and a server: slow links, a proxy and a name server, on loopback."""

import contextlib
import socket
import socketserver
import struct
import threading
import time


class _TcpServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


@contextlib.contextmanager
def _serving(kind, handle):
    """Gives the port. `handle` takes socketserver's request and peer."""
    with kind(("127.0.0.1", 0), lambda request, peer, _: handle(request, peer)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _pump(source, sink, carry):
    with contextlib.suppress(OSError):
        while block := source.recv(1 << 16):
            carry(block)
            sink.sendall(block)
    for end in (source, sink):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _relay(client, port, up, down):
    with socket.create_connection(("127.0.0.1", port)) as server:
        threading.Thread(target=_pump, args=(server, client, down), daemon=True).start()
        _pump(client, server, up)


def slow_link(port, up=float("inf"), down=float("inf")):
    """A port that leads to `port`, at these bytes a second for each connection."""

    def at(rate):
        return lambda block: time.sleep(len(block) / rate)

    return _serving(_TcpServer, lambda client, _: _relay(client, port, at(up), at(down)))


def proxy(port, seen):
    """The port of an HTTP proxy whose every tunnel leads to `port`. Clients' bytes go to `seen`."""

    def tunnel(client, _):
        seen.extend(client.recv(4096))
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        _relay(client, port, seen.extend, len)

    return _serving(_TcpServer, tunnel)


def name_server(addresses):
    """The port of a DNS server, by which every name has the IPv4 `addresses()`."""

    def answer(request, peer):
        query, channel = request
        question = query[12 : query.index(0, 12) + 5]
        found = addresses() if question.endswith(b"\0\1\0\1") else []
        reply = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0) + question
        for address in found:
            reply += struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
        channel.sendto(reply, peer)

    return _serving(socketserver.UDPServer, answer)


def port_of(server):
    return int(server.address.rpartition(":")[2])
