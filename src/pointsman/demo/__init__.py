"""Each scenario is a module with a `scenario` function, which uses only the commands and the MCP tools.

`live`, for `demo --serve`, also reaches inside, to sign for its scripted reviewers at the pace of traffic.
"""

SCENARIOS = {
    "rewind": "An agent makes a mess of a real folder, and one command takes it back. It needs Node.js.",
    "shop": "An allowed, a held, a denied and a retried refund, ending in a verified proof.",
    "refund": "A refund and its ticket as one plan: automatic, approved, compensated, and unknown.",
    "release": "Releases of an HTTP service: low risk, high risk, a failed health gate, an unknown outcome.",
    "incident": "A spike of errors: triage, a vetoed rollback, a canary, and a postmortem.",
    "jingzhang": "Eleven submissions to a city-design call, each a task with a grade and checked claims.",
    "drift": "A model's score drifts. Evidence finds the cause, and sandboxed runs prove the repair.",
    "team": "Seven agents with separated duties repair that model, and one of them dies.",
}
# The extensions without which a scenario is not offered.
NEEDS = {
    "incident": {"cases"},
    "jingzhang": {"claims"},
    "drift": {"cases", "sandbox"},
    "team": {"team", "sandbox"},
}
