"""An MkDocs hook that lays the site out like the repository, so that one relative link works in both."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
CASE_STUDIES = "case_studies/*/README.md"
BEYOND_DOCS = ["README.md", "CHANGELOG.md", CASE_STUDIES, "case_studies/*/*.png"]
SOURCE_LINK = re.compile(r"\]\((?!https?:)([^)#]+\.py)\)")


def matching(pattern: str) -> list[str]:
    return sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob(pattern))


def on_config(config: MkDocsConfig) -> None:
    config.nav.insert(-1, {"Case studies": matching(CASE_STUDIES)})


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Put the manual under docs/, and add the pages outside it and each Python file that a page links to."""
    paths = [path for pattern in BEYOND_DOCS for path in matching(pattern)]
    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
        if file.inclusion.is_included():
            paths.append(f"docs/{file.src_uri}")
    for path in paths:
        files.append(File(path, str(ROOT), config.site_dir, config.use_directory_urls))
    linked = {
        posixpath.normpath(posixpath.join(posixpath.dirname(page.src_uri), target))
        for page in files.documentation_pages()
        for target in SOURCE_LINK.findall(page.content_string)
    }
    for path in sorted(path for path in linked if (ROOT / path).is_file()):
        code = (ROOT / path).read_text(encoding="utf-8")
        content = f"---\nsearch:\n  exclude: true\n---\n# `{path}`\n\n````python\n{code}````\n"
        files.append(File.generated(config, f"{path}.md", content=content, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Send each link to a Python file to the page that shows it.

    A git host needs a backslash before a `|` in a table's code. MkDocs would show that backslash, so it goes.
    """
    return SOURCE_LINK.sub(r"](\1.md)", markdown).replace(r" \| ", " | ")
