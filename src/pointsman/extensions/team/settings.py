"""`team:` as it is written."""

from typing import Annotated

from msgspec import Meta

from pointsman.config.extensions import Setting
from pointsman.config.sections import BucketSpec
from pointsman.rules.spec import Duration, Section, about

SkillVersion = Annotated[str, Meta(pattern=r"^[a-z0-9-]+@\d+\.\d+\.\d+$")]


class TeamSpec(Section, frozen=True, kw_only=True):
    folder: Annotated[str, about("Where tasks' artifacts are kept.")] = "shared"
    s3: Annotated[BucketSpec | None, about("In place of `folder`.")] = None
    stalls_after: Annotated[Duration, about("Silence after which an executor is replaced.")] = "10m"
    retired_skills: Annotated[list[SkillVersion], about("Each is SKILL@VERSION.")] = []


TEAM = Setting(
    Annotated[TeamSpec | None, about("Separates the duties of the agents in `agent_roles`.")],
    one_of=("folder", "s3"),
)
