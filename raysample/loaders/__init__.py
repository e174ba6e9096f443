"""The loaders and samplers that users call."""
