"""The ledger as an auditor meets it: exported, bundled, verified in place, and with values erased."""
