"""A Kubernetes admission webhook: passports for changes, and rules for agents' pods."""
