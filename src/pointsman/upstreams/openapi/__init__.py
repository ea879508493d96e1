"""Any API that has an OpenAPI document. `config/openapi` reads the document."""
