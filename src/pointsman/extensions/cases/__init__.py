"""A task's case: evidence, hypotheses, registers, memory and bundles."""

from pointsman.config.extensions import Extension

EXTENSION = Extension(
    hooks={
        "routes": "routes:routes",
        "mcp_tools": "tools:with_case_tools",
        "evidence_store": "storage:evidence_store",
        "case": "case:case_of",
        "recall": "memory:recall",
    },
)
