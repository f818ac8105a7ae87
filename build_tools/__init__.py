"""How the native modules are compiled; used by setup.py and by tests that build variants."""
