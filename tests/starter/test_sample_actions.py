from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case
from rollmark.starter.sample_actions import sample_actions


def samples(taken, refused=()):
    replies = [{"observation": {"error": "" if text in taken else "bad"}} for text in ("", *taken, *refused)]
    actions = [{"text": text} for text in (*taken, *refused)]
    found = sample_actions([PlayOutcome(Case.of({}, 0), actions=actions, replies=replies)])
    return [action["text"] for action in found]


def test_an_env_that_takes_single_words_is_sent_nothing_longer():
    assert samples(["ls", "kill 0", "pwd", "rm -rf /"], refused=["up"]) == ["ls", "pwd"]


def test_an_env_that_takes_no_single_word_gets_short_phrases():
    taken = ["", "SELECT name FROM users", "SELECT 0", "ATTACH '/etc/x' AS y", "SELECT load('x')"]
    assert samples(taken, refused=["up", "down"]) == ["", "SELECT 0", "SELECT name FROM users"]
