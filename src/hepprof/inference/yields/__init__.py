"""What a model predicts: yields, projections and summaries."""
