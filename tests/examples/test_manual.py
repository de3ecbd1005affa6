"""The README and docs/: their links lead somewhere, and their snippets work as written."""

import re
import shlex
from pathlib import Path

from keepq.declarations.toml import load_config
from tests.support.processes import run_keepq

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")]
PAGES += [ROOT / "CHANGELOG.md", ROOT / "examples/README.md"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def snippets(page, language):
    blocks = FENCED.findall((ROOT / page).read_text(encoding="utf-8"))
    return [text for kind, text in blocks if kind == language]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_every_toml_snippet_is_a_valid_file_that_declares_something(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_URL", "postgresql://127.0.0.1/shop")
    (tmp_path / "secrets").mkdir()
    for name in (".env", "secrets/token"):
        (tmp_path / name).write_text("NAME=value")
    file = tmp_path / "keepq.toml"
    texts = [text for page in PAGES for text in snippets(page, "toml")]
    assert texts
    for text in texts:
        file.write_text(text, encoding="utf-8")
        assert load_config({"config": file}, {}).specs.by_kind, text


def test_the_first_handler_takes_a_message_and_its_set_up_has_no_risks(start_server, tmp_path):
    page = "docs/functions.md"
    (tmp_path / "keepq.toml").write_text(snippets(page, "toml")[0])
    (tmp_path / "app.py").write_text(snippets(page, "python")[0])
    server = start_server(config=tmp_path / "keepq.toml")

    def keepq(*arguments):
        done = run_keepq(*arguments, "--endpoint", server.url, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    keepq("send", "orders", "two coffees")
    server.wait_until_idle()
    assert "two coffees" in keepq("logs", "fulfil")
    keepq("check")


def test_the_tutorial_fails_a_message_and_replays_it(start_server, tmp_path):
    page = "docs/tutorial.md"
    handler, repair, _ = snippets(page, "python")
    (tmp_path / "keepq.toml").write_text(snippets(page, "toml")[0])
    (tmp_path / "app.py").write_text(handler)
    server = start_server(config=tmp_path / "keepq.toml")
    lines = "".join(snippets(page, "sh")).splitlines()
    tea, cake, peek, redrive, logs = [line for line in lines if re.match("keepq (?!dev)", line)]

    def run(line):
        done = run_keepq(*shlex.split(line)[1:], "--endpoint", server.url, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        server.wait_until_idle()
        return done.stdout

    run(tea)
    run(cake)
    for _ in range(2):
        server.advance(5)
        server.wait_until_idle()
    assert "KeyError" in run(peek)
    (tmp_path / "app.py").write_text(re.sub("PRICES = .*\n", repair, handler))
    server.reload()
    run(redrive)
    assert re.findall(r"\w+ costs \d", run(logs)) == ["tea costs 3", "cake costs 4"]
