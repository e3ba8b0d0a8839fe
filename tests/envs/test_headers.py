from rollmark.envs.headers import Headers


def test_a_private_space_gets_its_token_beside_the_one_of_its_app(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up-for-the-hub")
    monkeypatch.setenv("DOOR", "made-up-for-the-app")
    assert Headers({"Authorization": "Bearer $DOOR"}, for_space=True).filled_in() == {
        "Authorization": "Bearer made-up-for-the-app",
        "X-HF-Authorization": "Bearer made-up-for-the-hub",
    }
    own = Headers({"x-hf-authorization": "Bearer $DOOR"}, for_space=True)
    assert own.filled_in() == {"x-hf-authorization": "Bearer made-up-for-the-app"}
