"""Where this process works. A call to a local upstream runs only in the place from which it was asked."""

from dataclasses import dataclass

from pointsman.core.actions import Place


@dataclass
class Places:
    home: str = ""  # the configuration's folder
    here: Place | None = None  # None while the client's roots are being asked for
    recorded: bool = True  # False in a server, whose callers are somewhere else
    programs: frozenset[str] = frozenset()  # the upstreams that are started here, and given the roots
    modules: frozenset[str] = frozenset()  # those that run inside this process, and so in its folder

    def of(self, upstream: str) -> Place | None:
        """To record with a call."""
        return self.here if self.recorded and upstream in self.programs | self.modules else None

    def can_run(self, upstream: str, place: Place | None) -> bool:
        """A call with no place belongs to the configuration's folder."""
        if upstream not in self.programs and upstream not in self.modules:
            return True
        if self.here is None:
            return False
        if place is None and upstream in self.programs:
            return self.here.roots in ((), (self.home,))
        return self.here.same_as(place or Place(folder=self.home))
