"""Observations are laid out by what they hold."""

import json
from random import Random

import gymnasium
import pytest
from playwright.sync_api import expect

from tests.reports.viewer.showroom.showroom_app import BOARD, MARKUP, texts
from tests.reports.viewer.support import COLOUR_AT, field, show, viewer_of, viewer_of_sample

RED, BLUE, WHITE, BLACK = [255, 0, 0], [0, 0, 255], [255, 255, 255], [0, 0, 0]
PIXELS = "(canvas) => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"


def test_pong_shows_its_frames_also_in_a_records_sample(page, played):
    folder = played("pong")
    with gymnasium.make("ale_py:ALE/Pong-v5") as game:
        first_frame, _ = game.reset(seed=0)
    for file in (viewer_of(folder), viewer_of_sample(folder)):
        show(page, file)
        frame = page.locator(".seen canvas")
        drawn = frame.evaluate(f"(canvas) => ({PIXELS})(canvas).filter((_, at) => at % 4 < 3).join()")
        assert drawn == ",".join(map(str, first_frame.flatten()))
        assert "base64" not in page.locator(".episode").inner_text()
        page.get_by_label("Step", exact=True).fill("76")
        page.keyboard.press("p")
        expect(page.locator(".position")).to_have_text("The end")
        assert frame.evaluate(COLOUR_AT, 0.05) == [144, 72, 17]


def test_each_encoding_of_a_picture_is_drawn(page, showroom):
    show(page, showroom, episode=1)
    coloured = ["png", "jpeg", "webp", "markdown", "nested", "screen", "rgba", "channels_first"]
    expected = {name: [RED, BLUE] for name in coloured} | {
        "depth": [WHITE, BLACK],
        "stack": [WHITE, BLACK] * 4,
    }
    for name, colours in expected.items():
        pictures = field(page, name).locator(".picture").all()
        seen = [picture.evaluate(COLOUR_AT, share) for picture in pictures for share in (0.1, 0.9)]
        assert seen == [pytest.approx(colour, abs=8) for colour in colours], name


def test_long_texts_boards_and_messages_are_whole_and_laid_out(page, showroom):
    show(page, showroom, episode=0)
    assert field(page, "log").locator("pre").text_content() == texts()["log"]
    field(page, "log").get_by_role("button", name="Expand").click()
    assert field(page, "log").locator(".box").evaluate("(box) => box.scrollHeight <= box.clientHeight")

    board = field(page, "board").locator("pre")
    assert board.text_content() == f"{BOARD}\n"
    assert "monospace" in board.evaluate("(node) => getComputedStyle(node).fontFamily")
    assert board.bounding_box()["height"] < 4 * 16, "three lines, none of them wrapped"
    assert field(page, "grid").locator("tr").all_inner_texts() == ["0\t0\t-1", "1\t10\t0"]
    assert field(page, "letters").locator("pre").bounding_box()["height"] < 4 * 16
    expect(field(page, "taxi")).to_have_text("|R: | : :G|")
    expect(field(page, "taxi").locator(".paper-3")).to_be_visible()

    said = field(page, "messages").locator(".turn").all_inner_texts()
    assert [text.split("\n")[0] for text in said] == ["user", "assistant", "tool"]
    assert MARKUP in said[0] and said[1].split()[1:] == ["search", "query", "refund"]
    expect(field(page, "players").locator(".speaker")).to_have_text(["sender_id 0", "sender_id 1"])
    expect(field(page, "orders").locator("td")).to_have_text(["12345678901234567891", "1.0", "2", "0.5"])
    expect(field(page, "result").locator("td")).to_have_text(["a" * 40, "b" * 40])

    page.get_by_role("button", name="Raw").click()
    expect(page.locator(".seen .fields")).to_have_count(0)
    assert json.loads(page.locator(".seen pre").text_content()).items() >= texts().items()


def random_value(random, depth=0):
    words = [
        "",
        " ",
        "role",
        "content",
        "text",
        "shape",
        "dtype",
        "name",
        "arguments",
        "type",
        "a.b",
        "width",
    ]
    words += ["height", "function", "iVBORw0KGgo" * 9, "x\ny", '{"a": 1', '"\\', MARKUP, "tool_calls", "1"]
    kind = random.randrange(3 if depth > 3 else 7)
    if kind == 0:
        return random.choice(words)
    if kind == 1:
        return random.choice([None, True, 0, 2, 3, -1, 1.0, -0.0, 1e-7, 2**70, float("nan"), float("-inf")])
    if kind == 2:
        return [random.randrange(4) for _ in range(random.choice([0, 1, 2, 3, 9]))]
    if kind == 3:
        return [random_value(random, depth + 1)] * random.randrange(4)
    if kind == 4:
        return [random_value(random, depth + 1) for _ in range(random.randrange(4))]
    return {random.choice(words): random_value(random, depth + 1) for _ in range(random.randrange(5))}


def test_any_json_is_read_as_written_and_can_be_drawn(page, showroom):
    random = Random(0)
    written = [json.dumps(random_value(random)) for _ in range(1500)]
    show(page, showroom)
    again = page.evaluate(
        """(texts) => {
          const spelt = (value) => {
            const entry = (pair) => pair.map(spelt).join(": ");
            if (value instanceof Map) return `{${[...value].map(entry).join(", ")}}`;
            if (Array.isArray(value)) return `[${value.map(spelt).join(", ")}]`;
            return typeof value === "string" ? JSON.stringify(value) : String(value);
          };
          const values = texts.map(parseJson);
          values.forEach((value, at) => {
            const other = values.at(at - 1);
            el("div", fieldsView(ownFields(value), ownFields(other)), valueView(value, other));
            el("div", actionView(texts[at], texts.at(at - 1)), actionLine(value), speechView(texts[at]));
          });
          return values.map(spelt);
        }""",
        written,
    )
    assert again == written
