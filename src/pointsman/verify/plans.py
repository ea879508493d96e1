"""What the auditor asks about plans."""

from pointsman.core.admission import planned_args, seen_by_plan
from pointsman.verify.case import Case

frozen_plan = Case.plan
__all__ = ["frozen_plan", "planned_args", "seen_by_plan"]
