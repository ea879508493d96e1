"""What only some users need. To remove an extension, delete its folder and its line here.

config/extensions.py says what one can add. Each comes after those on which it builds.
"""

INSTALLED = [
    "cases",
    "claims",
    "team",
    "hubspot",
    "mail",
    "sandbox",
    "signer",
    "kubernetes",
    "witness",
]
