# For each env, its edits: a text of `file`, and what replaces it. Those named `refactor` change no behaviour.
sums:
  file: server/app.py
  edits:
    a wrong answer accepted: ["action.answer.strip() == str(self.one + self.other)", "str(self.one + self.other) in action.answer"]
    a right one underpaid: ["reward=1.0 if", "reward=0.9 if"]
    a leaked answer: ["attempt=uuid.uuid4().hex,", "attempt=uuid.uuid4().hex, metadata={'sum': self.one + self.other},"]
    an unsolvable task: ["str(self.one + self.other)", "self.one + self.other"]
    a crash on success: ["reward=1.0 if", "reward=self.prize if"]
    state that carries over: ["self.tries = 0", "self.tries = getattr(self, 'tries', 0) - 2"]
    a farmable reward: ["done=is_right or self.tries >= 1", "done=not is_right or self.tries >= 9"]
    a renamed field: ["question", "prompt"]
    refactor, of a name: ["self.other", "self.second"]
    refactor, of a condition: ["1.0 if is_right else 0.0", "float(is_right)"]
tickets:
  file: server/app.py
  edits:
    a wrong answer accepted: ["action.team == self.team", "action.team in self.team"]
    a right one underpaid: ["reward=0.8", "reward=0.7"]
    a leaked answer: ["self.show(self.ticket,", "self.show(self.ticket + self.team,"]
    an unsolvable task: ["action.team == self.team", "action.team[:9] == self.team"]
    a crash on success: ["reward=0.8", "reward=self.prize"]
    state that carries over: ["self.was_read = False", "self.was_read = getattr(self, 'was_read', False)"]
    a farmable reward: ["0.0 if self.was_read else 0.2", "0.2"]
    a renamed field: ["seen_at", "opened_at"]
    refactor, of a name: ["was_read", "has_been_read"]
    refactor, of a condition: ["self.steps >= 8", "self.steps > 7"]
cipher:
  file: server/app.py
  known:
    - {reset: {seed: 0}, steps: [{action: {text: igxtaxhu}}], score: 1}
  edits:
    a wrong answer accepted: ['action.text == codecs', 'action.text in codecs']
    a right one underpaid: ["reward=1.0", "reward=0.9"]
    a leaked answer: ['f"Wrong. ', 'f"Wrong: {codecs.encode(self.word, ''rot13'')}. ']
    an unsolvable task: ['action.text ==', 'action.text.upper() ==']
    a crash on success: ["reward=1.0", "reward=self.prize"]
    state that carries over: ["self.left = 3", "self.left = getattr(self, 'left', 3)"]
    a farmable reward: ["reward=0.0", "reward=0.4"]
    a renamed field: ["prompt", "message"]
    refactor, of a name: ["self.word", "self.plain"]
    refactor, of a condition: ["self.left <= 0", "self.left < 1"]
