"""HaloQuest: false premises, insufficient context and visual challenges."""
