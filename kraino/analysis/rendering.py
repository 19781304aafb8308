"""Renders HTML pages that inline their style and script."""

import base64
import hashlib
from importlib import resources

import jinja2


class Templates:
    """The files in a package's `templates` directory. Every value is escaped."""

    def __init__(self, package: str) -> None:
        self._directory = resources.files(package) / "templates"
        self._environment = jinja2.Environment(
            loader=jinja2.FunctionLoader(self._read),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
        )

    def render(self, name: str, **values: object) -> str:
        """Render a template, in which `source(name)` returns the text of a style or a script."""
        return self._environment.get_template(name).render(values, source=self._read)

    def compute_csp_hash(self, name: str) -> str:
        """Return the hash by which a Content-Security-Policy allows one inline style or script."""
        digest = hashlib.sha256(self._read(name).encode()).digest()
        return f"'sha256-{base64.b64encode(digest).decode()}'"

    def _read(self, name: str) -> str:
        return self._directory.joinpath(name).read_text(encoding="utf-8")
