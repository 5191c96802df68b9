"""Find a file by the name that a table or a label file gives it."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from functools import cached_property

from wardround.imaging.images import plain_path, without_suffix
from wardround.imaging.uploaded_names import as_uploaded, without_prefix


class NameIndex:
    """Finds a file by any trailing part of its path, with or without the extension."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names if isinstance(names, Mapping) else dict.fromkeys(names)

    @cached_property
    def _reversed_paths(self) -> list[tuple[str, str]]:
        """Each path, reversed and sorted, so that bisection finds those with a given ending."""
        entries = []
        for name in self._names:
            plain = f"/{plain_path(name)}"
            entries += [(spelling[::-1], name) for spelling in {plain, without_suffix(plain)}]
        return sorted(entries)

    def matches(self, written: str) -> list[str]:
        if written in self._names:
            return [written]
        plain = plain_path(written)
        if found := self._named(plain) or self._ending_in(plain):
            return found
        # The table may have longer paths, from another machine, that end in our whole name.
        parts = plain.split("/")
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(filter(None, map(self._named, endings)), [])

    def matches_loosely(self, written: str) -> list[str]:
        """Like `matches`, but fall back on the file name: labelling tools move and rename."""
        file = plain_path(written).rpartition("/")[2]
        return self.matches(written) or self.matches(file) or self._before_upload(written)

    def matches_whole(self, path: str) -> list[str]:
        """Find a file by its whole path, with or without the extension."""
        plain = plain_path(path)
        return [
            n
            for n in self._between(plain, "\0")
            if plain in (plain_path(n), without_suffix(plain_path(n)))
        ]

    def matches_upload(self, original: str) -> list[str]:
        """Find the files that Label Studio has named anew, by the name that they had."""
        names = self._by_upload_name.get(without_suffix(as_uploaded(original)), [])
        return [name for name in names if without_prefix(name) != name]

    def _before_upload(self, written: str) -> list[str]:
        """Find a file whose name and `written` differ by what Label Studio does to one of them."""
        key = without_suffix(as_uploaded(written))
        found = self._by_upload_name.get(key, [])
        # Two prefixes that differ mark two uploads, which may be different images.
        originals = self._by_upload_name.get(without_prefix(key), [])
        return found or [name for name in originals if without_prefix(name) == name]

    @cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self._names:
            key = without_suffix(as_uploaded(name))
            for spelling in {key, without_prefix(key)}:
                names.setdefault(spelling, []).append(name)
        return names

    def _named(self, plain: str) -> list[str]:
        return [name for name in self._between(plain, "\0") if plain_path(name) == plain]

    def _ending_in(self, plain: str) -> list[str]:
        return self._between(plain, "\U0010ffff")

    def _between(self, plain: str, last_letter: str) -> list[str]:
        key = f"/{plain}"[::-1]
        start, end = (bisect_left(self._reversed_paths, (k,)) for k in (key, key + last_letter))
        return sorted(name for _, name in self._reversed_paths[start:end])
