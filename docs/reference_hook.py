"""A MkDocs hook that adds every public name to reference.md."""

import gpuclust
import gpuclust.reporting


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference.md":
        return markdown
    for package in (gpuclust, gpuclust.reporting):
        markdown += f"\n## `{package.__name__}`\n"
        for name in package.__all__:
            # The packages import lazily, so mkdocstrings needs the defining module.
            markdown += f"\n::: {getattr(package, name).__module__}.{name}\n"
    return markdown
