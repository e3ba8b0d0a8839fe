"""Read a ticket, and route it to a team."""

import time

from openenv.core.env_server import Action, Environment, Observation, State, create_app

TASKS = {
    "refund": ("I was charged twice.", "billing"),
    "login": ("My password is refused.", "accounts"),
    "outage": ("The site is down.", "operations"),
    "parcel": ("My order never came.", "shipping"),
}


class Work(Action):
    command: str
    team: str = ""


class Desk(Observation):
    text: str
    seen_at: float


class Tickets(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = property(lambda self: State())

    def reset(self, seed=None, episode_id=None, task_id="refund"):
        self.ticket, self.team = TASKS[task_id]
        self.steps = 0
        self.was_read = False
        return self.show("A ticket is waiting.")

    def step(self, action):
        self.steps += 1
        is_late = self.steps >= 8
        if action.command == "read":
            reward = 0.0 if self.was_read else 0.2
            self.was_read = True
            return self.show(self.ticket, reward=reward, done=is_late)
        if action.command == "route":
            is_right = self.was_read and action.team == self.team
            return self.show("Routed.", reward=0.8 if is_right else 0.0, done=True)
        return self.show("No such command.", reward=-0.05, done=is_late)

    def show(self, text, **more):
        return Desk(text=text, seen_at=time.time(), **more)


app = create_app(Tickets, Work, Desk, max_concurrent_envs=16)
