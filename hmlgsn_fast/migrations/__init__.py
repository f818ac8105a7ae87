"""All that exists only to open what users stored with earlier releases."""
