"""Eleven submissions to a city-design call, each a task with its own grade and checked claims.

The scores and verdicts are those that the Switchback project (sukikeeling/switchback) recorded for its
submissions to open-city-ai/haidian. The verdicts were a person's, so they are replayed as votes.
"""

import json
import os
from typing import NamedTuple

from pointsman.demo.crew import enrol, pass_review
from pointsman.demo.scene import Scene
from pointsman.rules.errors import PointsmanError

REPOSITORY = "open-city-ai/haidian"
POLICY = """\
stages:
  medium: &stops [{name: admission, pass_when: true}, {name: evidence, check_claims: true}]
  steep: *stops
"""


class Version(NamedTuple):
    version: str
    pull: int
    score: int
    passed: bool
    risk: str


SUBMISSIONS = [
    Version("v5", 605, 67, True, ".8,.6,.5,.6"),
    Version("v8", 1220, 70, False, ".9,.8,.2,.4"),
    Version("v8.1", 1468, 84, True, ".9,.8,.2,.5"),
    Version("v8.2", 1816, 70, False, ".9,.8,.2,.5"),
    Version("v8.5", 2205, 77, False, ".9,.8,.2,.5"),
    Version("v8.10", 2328, 76, False, ".9,.8,.2,.5"),
    Version("v9.1", 2537, 79, True, ".9,.8,.3,.6"),
    Version("v9.2", 2579, 70, False, ".9,.8,.2,.4"),
    Version("v9.3", 2607, 75, False, ".9,.8,.3,.5"),
    Version("v9.5", 2722, 84, True, ".9,.8,.3,.7"),
    Version("v10", 3217, 84, True, ".95,.85,.4,.8"),
]


async def pulls_that_exist(api: str) -> dict[int, bool]:
    """Only a 404 says that one does not: a rate limit says nothing."""
    import httpx2

    exists = {}
    async with httpx2.AsyncClient(timeout=20, follow_redirects=True) as client:
        for each in SUBMISSIONS:
            try:
                reply = await client.get(f"{api.rstrip('/')}/repos/{REPOSITORY}/pulls/{each.pull}")
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                raise PointsmanError(
                    f"GitHub gave no reply ({type(error).__name__}). Leave out --live."
                ) from None
            if reply.status_code not in (200, 404):
                raise PointsmanError(f"GitHub answered {reply.status_code}. Try later, or leave out --live.")
            exists[each.pull] = reply.status_code == 200
    return exists


def _write_claims(scene: Scene, each: Version, score: int) -> None:
    claims = {
        "score": {"value": score, "in": f"scores.csv#{each.version}/score"},
        "pull": {"value": each.pull, "in": f"scores.csv#{each.version}/pull"},
        "evidence": "source:CALL, source:SCORE",
    }
    scene.write("claims.json", json.dumps(claims))


async def _replay(scene: Scene, each: Version) -> str:
    task = await scene.json("task", "open", f"Submit {each.version}", "--risk", each.risk)
    _write_claims(scene, each, each.score)
    await scene.json("task", "submit", task["id"], "claims.json")
    if each.passed:
        task = await pass_review(scene, task["id"], task["grade"])
    else:
        task = await scene.json("reject", task["id"], "--reason", "The recorded verdict.", "--yes")
    scene.expect(task["track"], "mainline" if each.passed else "siding", each.version)
    scene.say(
        f"{each.version:<7}{each.pull:<6}{each.score:<7}{task['grade']:<8}{task['track']:<10}{task['id']}", 3
    )
    return str(task["id"])


async def scenario(scene: Scene, live: bool = False) -> None:
    scene.say(f"Submissions to {REPOSITORY}, as the Switchback project recorded them.")
    scene.say("Grades and checks are worked out now. Scripted reviewers cast the recorded verdicts as votes.")
    if live:
        scene.step("GitHub is asked whether the pull requests exist.")
        exists = await pulls_that_exist(os.environ.get("GITHUB_API_URL", "https://api.github.com"))
        scene.expect([pull for pull, found in exists.items() if not found], [], "the list of missing ones")
        scene.say(f"All {len(exists)} do.", 3)
    await enrol(scene, POLICY, "steep")
    rows = [f"{each.version},{each.pull},{each.score}\n" for each in SUBMISSIONS]
    scene.write("scores.csv", "".join(["version,pull,score\n", *rows]))
    scene.write(
        "sources.json", json.dumps({"CALL": f"The call, {REPOSITORY}", "SCORE": "Its recorded scores"})
    )

    scene.step("A made-up draft claims a point more than the table holds. No reviewer is asked.")
    draft = await scene.json("task", "open", "Submit a draft", "--risk", SUBMISSIONS[0].risk)
    _write_claims(scene, SUBMISSIONS[0], SUBMISSIONS[0].score + 1)
    await scene.run("task", "submit", draft["id"], "claims.json", status=1)

    scene.step("Each recorded submission is a task: its claims are checked, and then people vote.")
    scene.say(f"{'':<7}{'PR':<6}{'score':<7}{'grade':<8}{'track':<10}task", 3)
    scores = {await _replay(scene, each): each.score for each in SUBMISSIONS}
    passed = [scores[task["id"]] for task in await scene.json("task", "list") if task["track"] == "mainline"]
    scene.say(f"{len(passed)} of {len(scores)} passed. The high-water mark is {max(passed)}.", 3)
    await scene.run("verify")
