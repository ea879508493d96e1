"""Who is who: keys, tokens, passports, and proof that a process is dead."""

import warnings

# joserfc would have it called Ed25519, a name that most issuers and libraries do not know.
warnings.filterwarnings("ignore", message="EdDSA is deprecated")
