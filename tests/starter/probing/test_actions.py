import pytest

from tests.starter.probing.support import Env, Refused, fields, one_of, probed

TEXT = {"type": "string"}


class Commands(Env):
    action = fields(command=TEXT)

    def act(self, command):
        return {"reward": {"dig": 1.0, "rest": 0.0}.get(command, -1.0), "said": f"{command}? Try to fly."}


@pytest.mark.parametrize(
    ("description", "source"),
    [
        ("One of 'dig', 'rest' or 'fly'", ""),
        ("What to do: dig, rest, or fly", ""),
        ("", "if a.command == 'dig': ...\nelif a.command in ('rest', 'fly'): ..."),
        ("", "class Command(Enum):\n  A = 'dig'\n  B = 'rest'\n  C = 'fly'"),
    ],
)
def test_words_are_kept_if_the_env_does_not_treat_them_as_nonsense(tmp_path, description, source):
    class Described(Commands):
        action = fields(command={**TEXT, "description": description})

    found = probed(Described, tmp_path, {"env.py": source})

    assert found.keys["actions"] == [{"command": "dig"}, {"command": "rest"}]


def test_free_text_gets_no_list_and_no_learning_test(tmp_path):
    found = probed(Commands, tmp_path)

    assert "actions" not in found.keys
    assert found.tests == ["check", "stress", "rollout"]
    assert "Random actions are guesses" in found.unknown[0]


def test_each_kind_keeps_the_fields_that_matter_to_it_also_where_they_work_only_together(tmp_path):
    class Tools(Env):
        action = fields(
            kind=one_of("wait", "look", "query"), page=one_of("a", "b"), unit=one_of("s"), host=TEXT
        )
        action["required"] = ["kind"]
        action["properties"] |= {f"unused_{n}": one_of("x", "y") for n in range(12)}

        def start(self):
            return {"known_hosts": ["web", "db"]}

        def act(self, kind, page=None, unit=None, host=None, **unused):
            return {"shown": {"wait": None, "look": page, "query": (unit and host) or None}[kind]}

    assert probed(Tools, tmp_path).keys["actions"] == [
        {"kind": "wait"},
        *({"kind": "look", "page": page} for page in "ab"),
        *({"kind": "query", "unit": "s", "host": host} for host in ("web", "db")),
    ]


def test_a_schema_that_names_no_action_is_filled_in_from_refusals(tmp_path):
    class Hidden(Env):
        action = fields()

        def start(self):
            return {"available_labels": ["bug"]}

        def act(self, type=None, label=None):
            if type not in ("noop", "add"):
                raise Refused(f"tag {type!r} is none of the expected tags: 'noop', 'add'")
            if type == "add" and not label:
                raise Refused("add.label: Field required")
            return {}

    assert probed(Hidden, tmp_path).keys["actions"] == [{"type": "noop"}, {"type": "add", "label": "bug"}]


def test_optional_code_is_sent_though_a_flag_alone_would_make_a_list(tmp_path):
    class Notebook(Env):
        action = fields([], code=TEXT, is_final={"type": "boolean"})

        def act(self, code="", is_final=False):
            return {"ran": code}

    assert probed(Notebook, tmp_path).keys["actions"] == [{"code": "print(1)"}, {"code": "x = 1 + 1"}]


def test_optional_text_is_sent_where_it_matters_and_named_where_it_is_not_sent(tmp_path):
    class Pager(Env):
        action = fields(verb=one_of("wait", "restart"), target_service=TEXT, reason=TEXT)

        def start(self):
            return {"services": {"web": {}, "db": {}}}

        def act(self, verb, target_service=None, reason=None):
            return {"restarted": target_service if verb == "restart" else None}

    found = probed(Pager, tmp_path)

    restarts = [{"verb": "restart", "target_service": name} for name in ("web", "db")]
    assert found.keys["actions"] == [{"verb": "wait"}, *restarts]
    assert "actions: 3, found by trying; none has reason" in found.seen


def test_a_refusal_may_come_in_the_observation(tmp_path):
    class Polite(Env):
        action = fields()

        def act(self, verb=None, **others):
            why = "Input should be 'list' or 'call'" if verb else "Field required"
            return {} if verb in ("list", "call") else {"error": f"1 validation error for A\nverb\n  {why}"}

    assert probed(Polite, tmp_path).keys["actions"] == [{"verb": "list"}, {"verb": "call"}]


@pytest.mark.parametrize(("count", "listed"), [(5, 5), (1000, 0)])
def test_an_integer_is_listed_only_if_its_end_is_found(tmp_path, count, listed):
    class Numbered(Env):
        action = fields(number={"type": "integer"})

        def act(self, number):
            return {"reward": float(range(count)[number])}

    assert len(probed(Numbered, tmp_path).keys.get("actions", [])) == listed


def test_a_query_is_sql_where_the_env_speaks_of_sql(tmp_path):
    class Database(Env):
        action = fields(query=TEXT)

        def start(self):
            return {"task": "Mend this SQL."}

        def act(self, query):
            return {"error": None if query.startswith("SELECT") else "syntax error"}

    assert probed(Database, tmp_path).keys["actions"] == [{"query": "SELECT 1"}]
