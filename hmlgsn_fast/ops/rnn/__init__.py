"""A stack of recurrent layers."""
