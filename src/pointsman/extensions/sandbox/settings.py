"""An upstream's `sandbox:` as it is written."""

from typing import Annotated

from msgspec import Meta

from pointsman.config.extensions import Setting, UpstreamKind
from pointsman.config.sections import Command
from pointsman.rules.spec import Duration, Name, Section, about

Positive = Annotated[int, Meta(ge=1)]


class SandboxSpec(Section, frozen=True, kw_only=True):
    inputs: Annotated[str, about("A folder. A run sees it at /inputs, and works in a copy at /work.")]
    commands: Annotated[dict[Name, Command], Meta(min_length=1), about("All that may be run, by name.")]
    variables: Annotated[list[Name], about("What a run's `change` may set.")] = []
    protected: Annotated[list[str], about("Globs of inputs that no run may touch.")] = []
    score: Annotated[Command | None, about("Prints the metrics as JSON, from the raw files in /out.")] = None
    ready: Annotated[Command | None, about("Succeeds when the commands have all that they need.")] = None
    runs: Annotated[str, about("The folder in which each run leaves its files.")] = "runs"
    mounts: Annotated[list[str], about("Folders to see read-only, beside the system's programs.")] = []
    time_limit: Annotated[Duration, about("How long a run may take. Keep it below the tools' `timeout`.")] = (
        "20s"
    )
    memory_mib: Annotated[Positive, about("The address space of each process, in MiB.")] = 1024
    processes: Annotated[Positive, about("The most processes that a run may have.")] = 64
    output_mib: Annotated[Positive, about("The most that a run may write, in MiB.")] = 64


SANDBOX = UpstreamKind(
    Setting(
        Annotated[SandboxSpec | None, about("Listed commands, run in isolation. Needs Linux.")],
        as_typed=("commands.*.*", "score.*", "ready.*"),
    ),
    tools="lab:tools",
)
