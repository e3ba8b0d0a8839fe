from rollmark.rollout import progress


def test_a_log_gets_the_time_left_at_the_speed_of_this_run(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])

    with progress.progress_bar(1000, 500) as advance:
        clock[0] = 30
        advance(100)

    assert capsys.readouterr().err.strip() == "600/1,000 episodes, about 2m left"
