"""From an OpenAPI document to tools and their inferred contracts. `upstreams/openapi` sends the requests."""
