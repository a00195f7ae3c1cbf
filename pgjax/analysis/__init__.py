"""From run directories to statistics, figures, reports, evaluations and exported policies."""
