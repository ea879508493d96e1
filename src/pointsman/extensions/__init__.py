"""What only some users need. To remove an extension, delete its folder and its line here."""

INSTALLED = [
    "cases",
    "team",
]
