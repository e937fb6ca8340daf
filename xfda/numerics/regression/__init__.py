"""One penalised solver over terms, for curve and scalar responses."""
