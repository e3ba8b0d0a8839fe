"""One thread that plays many sessions' episodes on servers, since waking a thread costs more than a step.

Each episode's own thread waits meanwhile, and makes any call that may block: connecting, or closing after
a fault. A policy that is slow, or that keeps something for each thread, stays on those threads.
"""

import contextvars
import gc
import os
import select
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from time import monotonic

from rollmark.envs.hosts.websocket import WebSocket
from rollmark.envs.hosts.wire import OBSERVATION, WireConnection
from rollmark.envs.session import Request, Session
from rollmark.envs.threads import WATCH_SECONDS
from rollmark.rollout.episode import Outcome, Turns, ask, play_turns
from rollmark.trajectories.trajectory import Trajectory

MIN_SHARERS = 4  # fewer sessions would spend more on handing episodes over
QUICK_SECONDS = 50e-6  # that a policy may take for a step on average
ENOUGH_CREDIT, MAX_CREDIT = 0.02, 0.1  # seconds by which it has been quicker than that
SLOW_TURN, MAX_DELAY = 0.001, 1.0  # once turns have overrun by so long, their episodes go back


@dataclass(slots=True, eq=False)
class _Guest:
    """An episode on the shared thread."""

    session: Session
    turns: Turns
    trajectory: Trajectory
    outcome: Outcome | None = None  # of the last request that its own thread made
    # For its own thread: a request to make, an error to raise, or None to play whatever is left.
    returns: SimpleQueue[Request | BaseException | None] = field(default_factory=SimpleQueue)
    descriptor: int | None = None  # while the three below are set
    request: Request = field(init=False)
    connection: WireConnection = field(init=False)
    socket: WebSocket = field(init=False)


class SharedThread:
    """It notes in `playing`, under its own id, the trajectory whose turn it is."""

    @staticmethod
    def is_possible() -> bool:
        return hasattr(select, "epoll")

    def __init__(self, playing: dict[int, Trajectory]) -> None:
        self._playing = playing
        self._locals = [one for one in gc.get_objects() if issubclass(type(one), threading.local)]
        self._credit = self._delay = 0.0
        self._has_stopped = False
        self._arrivals: deque[_Guest] = deque()
        self._waiting: dict[int, _Guest] = {}  # by descriptor
        self._poller, self._bell = select.epoll(), os.eventfd(0)
        self._poller.register(self._bell, select.EPOLLIN)
        threading.Thread(target=self._serve, name="rollmark-shared", daemon=True).start()

    def play(self, session: Session, turns: Turns, trajectory: Trajectory) -> None:
        """As `play_turns`."""
        if self._has_stopped:
            return play_turns(session, turns)
        if self._credit >= ENOUGH_CREDIT:
            self._visit(_Guest(session, turns, trajectory))
        else:
            before = self._kept_by_thread()
            play_turns(session, turns)
            if self._kept_by_thread() != before:
                self._has_stopped = True
        earned = QUICK_SECONDS * len(trajectory.rewards) - (trajectory.policy_s or 0)
        self._credit = min(self._credit + earned, MAX_CREDIT)

    def _kept_by_thread(self) -> str:
        return repr([dict(contextvars.copy_context()), *map(vars, self._locals)])

    def _visit(self, guest: _Guest) -> None:
        while True:
            self._arrivals.append(guest)
            os.eventfd_write(self._bell, 1)
            if (returned := guest.returns.get()) is None:
                return play_turns(guest.session, guest.turns, guest.outcome)
            if isinstance(returned, BaseException):
                raise returned
            guest.outcome = ask(guest.session, returned)

    def _serve(self) -> None:
        self._id, next_look, waiting = threading.get_ident(), 0.0, self._waiting
        while True:
            ready = self._poller.poll(WATCH_SECONDS if waiting else None, len(waiting) + 1)
            if (now := monotonic()) > next_look:  # before any turn, so that no policy makes an answer late
                next_look = now + WATCH_SECONDS
                self._send_back_the_late(waiting.keys() - dict(ready))
            for descriptor, _ in ready:
                if guest := waiting.get(descriptor):
                    self._take_turn(guest)
                elif descriptor == self._bell:
                    os.eventfd_read(self._bell)
            while self._arrivals:
                self._take_turn(self._arrivals.popleft())

    def _send_back_the_late(self, descriptors: set[int]) -> None:
        for guest in map(self._waiting.__getitem__, descriptors):
            guest.socket.watch_the_clock()
            if guest.socket.is_settled():
                self._send_back(guest, guest.request)

    def _take_turn(self, guest: _Guest) -> None:
        """Gives the episode what has come for it, and sends its next request."""
        is_new = guest.descriptor is None
        if self._has_stopped:
            return self._send_back(guest, None if is_new else guest.request)
        self._playing[self._id] = trajectory = guest.trajectory
        before = trajectory.policy_s or 0.0
        try:
            if not is_new and type(guest.request) is bytes and (reply := guest.connection.read_step()):
                guest.request = guest.turns.send(reply)
                if not guest.connection.send_ahead(guest.request):
                    self._send_back(guest, guest.request)
            else:
                self._take_other_turn(guest)
        except StopIteration:
            self._send_back(guest, None)
        except BaseException as error:
            self._send_back(guest, error)
        del self._playing[self._id]
        delay = self._delay + (trajectory.policy_s or 0.0) - before - SLOW_TURN
        self._delay = delay if delay > 0 else 0.0
        if delay > MAX_DELAY:
            self._has_stopped = True

    def _take_other_turn(self, guest: _Guest) -> None:
        """Any but an ordinary step's. The session may have another connection afterwards."""
        outcome = guest.outcome
        if guest.descriptor is not None:
            if type(guest.request) is not bytes:
                guest.socket.read()
            if not guest.socket.is_settled():
                return None
            if not guest.socket.answer_starts_with(OBSERVATION):
                return self._send_back(guest, guest.request)
            outcome = ask(guest.session, guest.request)
        guest.request = request = guest.turns.send(outcome)  # type: ignore[arg-type]
        connection = guest.session.connection
        if not (isinstance(connection, WireConnection) and (socket := connection.send_ahead(request))):
            return self._send_back(guest, request)
        if guest.descriptor is None or socket is not guest.socket:
            self._forget(guest)
            self._poller.register(socket, select.EPOLLIN)
            guest.connection, guest.socket, guest.descriptor = connection, socket, socket.fileno()
            self._waiting[guest.descriptor] = guest

    def _forget(self, guest: _Guest) -> None:
        if guest.descriptor is not None:
            with suppress(OSError):  # it was closed after a fault
                self._poller.unregister(guest.descriptor)
            del self._waiting[guest.descriptor]
            guest.descriptor = None

    def _send_back(self, guest: _Guest, returned: Request | BaseException | None) -> None:
        self._forget(guest)
        guest.returns.put(returned)
