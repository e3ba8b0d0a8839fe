"""A model's or an agent's episode is a chat that ends on the env's answer and the grade."""

import pytest
from playwright.sync_api import expect

from tests.reports.viewer.showroom.showroom_app import MARKUP
from tests.reports.viewer.support import field, show, viewer_of, viewer_of_sample


def turns(page):
    page.wait_for_selector(".grade")
    return [" ".join(text.split()) for text in page.locator(".chat ~ .turn, .chat > .turn").all_inner_texts()]


@pytest.mark.slow
def test_calls_a_refusal_and_the_answers_that_no_call_followed(page, played):
    folder = played("model_with_actions")
    for file in (viewer_of_sample(folder), viewer_of(folder)):
        show(page, file)
        _, opening, thought, call, refusal, *rest = turns(page)
        assert (opening, call) == ("user at 0 total 0", "tool call act move left")
        assert thought == "assistant Moves are words. I will go left."
        assert "the env refused" in refusal
        assert rest == [
            "tool call act move 1",
            "env step 0 · reward 0.25 at 1 total 1",
            "tool call act move 2",
            "tool call act move 3 note finish",
            "env not sent to the model step 1 · reward 0.25 at 2 total 3",
            "env not sent to the model step 2 · reward 0.25 at 3 total 6 feedback The ticket is closed.",
        ]
        expect(page.locator(".grade b")).to_have_text("Score: 0.75")
    page.get_by_role("link", name="step 1").click()
    expect(field(page, "move", ".action")).to_have_text("2")


@pytest.mark.slow
def test_mcp_tools(page, played):
    show(page, viewer_of(played("model_with_mcp_tools")))
    *_, call, answer, last = turns(page)
    assert (call, last) == ("tool call double number 21", "assistant It is 42.")
    assert "result.content 42" in answer and "{" not in answer
    page.get_by_role("link", name="Steps").click()
    expect(page.locator(".step code")).to_have_text("double(number: 21)")


@pytest.mark.slow
def test_replies_in_plain_text(page, played):
    show(page, viewer_of(played("model_in_plain_text")))
    *_, wrong, first_answer, right, last_answer = turns(page)
    assert (wrong, right) == ("assistant dog", "assistant tac")
    assert first_answer.startswith("env step 0 · reward 0")
    assert last_answer.startswith("env not sent to the model step 1 · reward 1")


@pytest.mark.slow
def test_a_crash_ends_the_chat_after_the_call_that_caused_it(page, played):
    show(page, viewer_of(played("model_that_crashes_the_env")))
    assert turns(page)[-1] == "tool call act move 7"
    expect(page.locator(".grade.failed")).to_contain_text(MARKUP)
    page.get_by_role("link", name="It failed at step 7").click()
    expect(field(page, "move", ".action.failed")).to_have_text("7")


@pytest.mark.slow
def test_an_agent_in_a_terminal(page, played):
    show(page, viewer_of(played("agent")))
    task, commands, screen, _ = turns(page)
    assert "TASK<reconcile" in task and "touch answer" in screen
    assert "keystrokes touch answer" in commands and "{" not in commands
    expect(page.locator(".grade b")).to_have_text("The verifier's score: 1")
