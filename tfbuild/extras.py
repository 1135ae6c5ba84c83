"""The optional packages, which are imported only when they are used."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfbuild.errors import ConfigError


@contextmanager
def importing(extra: str, package: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs {package}, which cannot be imported ({error}). Run `pip install {package}`, "
            f"or `pip install '.[{extra}]'` in tfbuild's clone."
        ) from None
