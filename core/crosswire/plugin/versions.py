"""For plugins that depend on more of a library than its public interface promises."""

from packaging.specifiers import SpecifierSet

from crosswire.errors import LibraryVersionError


def require(distribution: str, version: str, known: str) -> None:
    """Raise `LibraryVersionError` unless ``version`` is among the ``known``, such as ``>=2,<3``."""
    if not SpecifierSet(known).contains(version, prereleases=True):
        raise LibraryVersionError(
            f"needs {distribution}{known}, but {version} is installed: "
            f"pip install '{distribution}{known}'"
        )
