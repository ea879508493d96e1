"""HubSpot's tickets as an upstream."""
