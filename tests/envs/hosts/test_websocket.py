"""Our reader of frames, against what the `websockets` library writes."""

import socket
import threading
from contextlib import closing, contextmanager, suppress
from random import Random

import pytest
from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
from websockets.frames import Opcode
from websockets.server import ServerProtocol

from rollmark.envs.hosts import websocket
from rollmark.envs.hosts.websocket import MessageTooBig, WebSocket

LIMIT = 100_000


@contextmanager
def served(respond, seed=0, **options):
    """`respond(protocol, frame)` answers each frame. What it writes arrives in pieces of any size."""

    def serve():
        protocol = ServerProtocol(extensions=[ServerPerMessageDeflateFactory()], max_size=None)
        with listener.accept()[0] as peer, suppress(OSError):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := peer.recv(65536):
                protocol.receive_data(data)
                for event in protocol.events_received():
                    if hasattr(event, "opcode"):
                        respond(protocol, event)
                    else:
                        protocol.send_response(protocol.accept(event))
                unsent = b"".join(protocol.data_to_send())
                while unsent:
                    unsent = unsent[peer.send(unsent[: random.choice([1, 2, 7, 500, 70_000])]) :]

    random = Random(seed)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with closing(
            WebSocket(f"ws://127.0.0.1:{listener.getsockname()[1]}", 30, LIMIT, **options)
        ) as client:
            yield client


def in_halves(client, message, timeout):
    client.send_ahead(message, timeout)
    whole = client.read_if_whole()
    return client.exchange(message, timeout) if whole is None else whole


def on_text(answer):
    return lambda protocol, frame: frame.opcode is Opcode.TEXT and answer(protocol, bytes(frame.data))


@pytest.mark.parametrize("compression", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_message_comes_back_whole_however_it_is_cut_up(seed, compression):
    random, cuts = Random(seed), Random(seed)

    def echo(protocol, data):
        assert bool(protocol.extensions) == compression
        edges = [0, *sorted(cuts.randint(0, len(data)) for _ in range(cuts.randrange(3))), len(data)]
        for number in range(1, len(edges)):
            if cuts.random() < 0.3:
                protocol.send_ping(b"there?")
            send = protocol.send_text if number == 1 else protocol.send_continuation
            send(data[edges[number - 1] : edges[number]], fin=number == len(edges) - 1)

    with served(on_text(echo), seed, compression=compression) as client:
        for size in random.choices([0, 1, 125, 126, 127, 2**14, 2**16 - 1, 2**16, LIMIT], k=30):
            message = random.randbytes(size).hex()[:size].encode()
            assert random.choice([WebSocket.exchange, in_halves])(client, message, 30) == message
            if random.random() < 0.3:
                client.answer_pings()


@pytest.mark.parametrize("compression", [False, True])
@pytest.mark.parametrize("first", [0, LIMIT // 2, LIMIT])
def test_the_limit_holds_for_a_message_in_parts_and_once_inflated(first, compression):
    def too_much(protocol, _):
        protocol.send_text(b"x" * first, fin=False)
        protocol.send_continuation(b"x" * (LIMIT + 1 - first), fin=True)

    with served(on_text(too_much), compression=compression) as client, pytest.raises(MessageTooBig):
        client.exchange(b"", 30)


def test_a_last_message_and_the_reason_for_closing_are_both_heard():
    def hang_up(protocol, _):
        if not protocol.close_sent:
            protocol.send_text(b"full")
            protocol.send_close(1013, "try later")

    with served(on_text(hang_up)) as client:
        assert client.exchange(b"", 30) == b"full"
        with pytest.raises(ConnectionError, match=r"1013 .* try later"):
            client.exchange(b"", 30)


def test_pings_keep_a_waiting_connection_open_and_are_no_answer(monkeypatch):
    monkeypatch.setattr(websocket, "PING_SECONDS", 0)
    monkeypatch.setattr(websocket, "_LONGEST_WAIT", 0.01)
    heard = []
    with served(lambda _, frame: heard.append(frame.opcode)) as client, pytest.raises(TimeoutError):
        client.exchange(b"", 1)
    assert Opcode.PING in heard
