import io
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

from playout import cli

ROOT = Path(__file__).parents[1]
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
PAGES = [*GUIDES, *sorted(ROOT.glob("docs/*.md"))]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^playout (.*)", re.MULTILINE)


def having(pattern, pages):
    found = [page for page in pages if pattern.search(page.read_text("utf-8"))]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.stem)


def text_of(page):
    if MODEL in (text := page.read_text("utf-8")):
        import tiny

        return text.replace(MODEL, str(tiny.folder()))
    return text


def commands(page):
    blocks = "".join(text_of(page).split("```")[1::2])
    return [shlex.split(line, comments=True) for line in COMMAND.findall(blocks)]


@having(BLOCK, PAGES)
@pytest.mark.long
def test_the_python_on_a_page_runs(page):
    exec("\n".join(BLOCK.findall(text_of(page))), {"__name__": "page"})


@having(COMMAND, [*GUIDES, ROOT / "docs/tuning.md", ROOT / "docs/reports.md"])
@pytest.mark.long
def test_the_commands_of_a_guide_run(page, monkeypatch):
    """As written, but for a cap on time, and with small stand-ins for the reader's own files."""
    Path("examples").symlink_to(ROOT / "examples")
    pairs = ({"prompt": f"what is {i}", "chosen": "yes", "rejected": "no"} for i in range(120))
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    for name, count in ("clicks.csv", 200), ("later-clicks.csv", 300):
        rows = (f"{'ab'[i % 2]},{int(i % 6 == 0)},0.5" for i in range(count))
        Path(name).write_text("\n".join(["action,reward,propensity", *rows]))
    monkeypatch.setattr("sys.stdin", io.StringIO())
    for words in commands(page):
        capped = words + ["--minutes", "0.02"] * (words[0] in ("train", "lm"))
        assert cli.main(capped) in (0, int(words[0] == "audit")), words


def test_every_other_command_is_understood():
    found = [words for page in PAGES for words in commands(page)]
    assert len(found) > 50
    for words in found:
        cli._parse(words)


def test_the_reference_is_up_to_date():
    maker = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    assert maker["FILE"].read_text("utf-8") == maker["text"](), "run docs/make_reference.py"


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles], page
