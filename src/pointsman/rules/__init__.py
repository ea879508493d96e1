"""Values and rules with no I/O. The engine asks them and the verifier replays them."""
