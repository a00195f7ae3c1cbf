"""MkDocs hooks that make the site self-contained: it has its own source pages and MathML."""

import html
import os
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

_DOCS_DIRECTORY = Path(__file__).resolve().parent
_ROOT = _DOCS_DIRECTORY.parent
_PARENT_LINK = re.compile(r"(?<=\]\()(\.\./[^)#]*)[^)]*")
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add a page for each file or directory outside `docs/` that the manual links to."""
    targets = {
        _resolve_source_link(file, path)
        for file in files.documentation_pages()
        for path in _PARENT_LINK.findall(file.content_string)
    }
    for target in sorted(filter(None, targets)):
        uri, content = _get_source_uri(target), _format_source_page(target)
        files.append(
            File.generated(config, uri, content=content, inclusion=InclusionLevel.NOT_IN_NAV)
        )
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Redirect the links that leave `docs/` to the pages from `on_files`."""

    def redirect_link(match: re.Match[str]) -> str:
        if page.file.generated_by or not (target := _resolve_source_link(page.file, match[1])):
            return match[0]
        return os.path.relpath(_get_source_uri(target), Path(page.file.src_uri).parent)

    return _PARENT_LINK.sub(redirect_link, markdown)


def on_page_content(content: str, **_: object) -> str:
    """Convert LaTeX to MathML, which browsers render without a script."""

    def convert_formula(match: re.Match[str]) -> str:
        return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")

    return _FORMULA.sub(convert_formula, content)


def _resolve_source_link(file: File, path: str) -> Path | None:
    """The target, if it exists outside `docs/`. MkDocs validates all other links."""
    target = ((_DOCS_DIRECTORY / file.src_uri).parent / path).resolve()
    return target if target.exists() and not target.is_relative_to(_DOCS_DIRECTORY) else None


def _get_source_uri(target: Path) -> str:
    # MkDocs excludes paths that start with a dot, such as `.ci/run`.
    return f"source/{target.relative_to(_ROOT).as_posix().lstrip('.')}.md"


def _format_source_page(target: Path) -> str:
    if target.is_dir():
        text = "\n".join(sorted(p.name for p in target.iterdir() if p.name != "__pycache__"))
    else:
        text = target.read_text(encoding="utf-8")
    title, language = target.relative_to(_ROOT).as_posix(), target.suffix[1:] or "text"
    front_matter = "---\nsearch:\n  exclude: true\n---"
    return f"{front_matter}\n\n# `{title}`\n\n````{language}\n{text}\n````\n"
