"""What the gateway costs, beside its floor and its peers, within one run."""
