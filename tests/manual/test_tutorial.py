from tests.manual.pages import ROOT, follow


def test_the_tutorial_prints_what_it_shows(tmp_path):
    assert follow("tutorial.md", tmp_path) == (ROOT / "docs/tutorial.md").read_text().count("```sh\n")
