"""From typed IR to Python source: lowering, optional passes, analyses and printing."""
