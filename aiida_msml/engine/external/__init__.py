"""Labels from other programs, which run where the engine need not be installed."""
