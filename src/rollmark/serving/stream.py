"""A socket on which the env speaks when it likes, such as `/harness` or one of the app's own."""

import time
from collections.abc import Callable

from rollmark.envs.session import Fault
from rollmark.envs.spec import Json
from rollmark.serving.channel import Channel, HungUp
from rollmark.serving.protocol import Send, error_reply


class Stream:
    """It holds a slot as a session does. Its messages pass unread, so none is timed or recorded."""

    is_busy = False

    def __init__(self, path: str, channel: Channel, early_messages: list[bytes]) -> None:
        self.path = path
        self.used_at = time.monotonic()
        self._channel, self._early_messages = channel, early_messages

    @property
    def is_in_episode(self) -> bool:
        return not self._channel.fault

    def attach(self, send: Send, hang_up: Callable[[], None]) -> None:
        def pass_on(data: bytes) -> None:
            self.used_at = time.monotonic()
            send(data)

        def end(fault: Fault) -> None:
            if not isinstance(fault, HungUp):
                send(error_reply(self.path, "SESSION_ERROR", fault.cause, end=fault.end))
            hang_up()

        self._channel.on_message, self._channel.on_fault = pass_on, end
        for data in self._early_messages[1:]:  # the first only accepts the socket
            send(data)
        if self._channel.fault:
            end(self._channel.fault)

    def detach(self) -> None:
        self._channel.close()

    def ask(self, text: bytes, message: Json, send: Send) -> None:
        self.used_at = time.monotonic()
        self._channel.send(text)
