"""Builds the weights of the local MMMC judge. It is not part of the installed package."""
