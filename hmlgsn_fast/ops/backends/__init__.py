"""One module for each way to run the operators. `ops/dispatch.py` chooses among them."""
