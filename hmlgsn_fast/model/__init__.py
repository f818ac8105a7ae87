"""A loaded model. Its torch module is built, and torch imported, only when something needs it."""
