"""Plans: `submit` freezes one for review; `driver` takes it through `run`, `rollback` and `audit`."""
