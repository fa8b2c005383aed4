"""The relay dialect: dims, types, the functional core, tensor ops and the builder."""
