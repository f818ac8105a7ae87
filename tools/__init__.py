"""Scripts that check the package on other machines."""
