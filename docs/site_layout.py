"""MkDocs hooks that lay the site out like the repository, so that a link works in both, and README.md is in front."""

import re
from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
LINKED = ("LICENSE", "examples/**/*.*", "benchmarks/*.py")  # what pages may link to, beside each other


def pages():
    """In the order of the README's table. Those that it lacks follow."""
    listed = re.findall(r"^\| \[.*?\]\((docs/[\w-]+\.md)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    present = sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))
    return list(dict.fromkeys(["README.md", *listed, *present, "CHANGELOG.md"]))


def on_config(config):
    config.nav = pages()


def on_files(files, config):
    theme = [file for file in files if file.src_dir != config.docs_dir]
    found = (path.relative_to(ROOT) for pattern in LINKED for path in ROOT.glob(pattern) if path.is_file())
    linked = [str(path) for path in found if not {"build", "__pycache__"} & set(path.parts)]
    own = [File(name, str(ROOT), config.site_dir, config.use_directory_urls) for name in (*pages(), *linked)]
    return Files([*theme, *own])
