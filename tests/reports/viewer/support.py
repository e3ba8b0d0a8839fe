import json
import os
from functools import cache
from unittest.mock import patch
from urllib.parse import urlencode

from playwright.sync_api import expect

from rollmark.metrics import SAMPLE_FILES
from rollmark.reports.viewer.page import write_viewer
from rollmark.trajectories.sample import keep_in_record
from tests.trajectories.folders import command

# The colour at a share of the picture's width, a quarter of the way down.
COLOUR_AT = """async (picture, share) => {
  await picture.decode?.();
  const [width, height] = [picture.naturalWidth ?? picture.width, picture.naturalHeight ?? picture.height];
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.drawImage(picture, 0, 0);
  return [...context.getImageData(Math.floor(width * share), Math.floor(height / 4), 1, 1).data.slice(0, 3)];
}"""


@cache
def viewer_of(folder, against=None):
    file = folder.with_name(f"{folder.name}{'-compared' if against else ''}.html")
    done = command("inspect", folder, "--html", file, *(["--against", against] if against else []))
    assert file.exists(), done
    return file


def sample_of(folder):
    """The file that a suite's record keeps of the folder."""
    (record := folder.with_name(f"{folder.name}-record")).mkdir(exist_ok=True)
    with patch.dict(os.environ, TEST_OUTPUT_JSON=str(record / "result.json")):
        keep_in_record(folder)
    [sample] = record.glob(SAMPLE_FILES)
    return sample


def viewer_of_sample(folder):
    file = sample_of(folder)
    return write_sample_viewer(file, file.with_suffix(".html"))


def write_sample_viewer(file, page):
    sample = json.loads(file.read_text())
    write_viewer(page, sample["overview"], sample["episodes"])
    return page


def show(page, file, **params):
    page.goto(f"{file.as_uri()}#?{urlencode(params)}")
    page.wait_for_selector("h1")


def listed(page):
    return expect(page.locator(".entry .what b"))


def field(page, name, within=".seen"):
    """The value of a field of the observation."""
    named = page.locator("dt").get_by_text(name, exact=True)
    return page.locator(f"{within} > .fields > div").filter(has=named).locator("> dd")
