"""What people decide: votes and edits, and changes to how the tenant is governed."""
