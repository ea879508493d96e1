"""Plans: `submit` freezes one for review, `driver` runs it or undoes it, and `audit` gives the verdict."""
