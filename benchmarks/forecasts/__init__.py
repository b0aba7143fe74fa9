"""`bd.Learner`'s forecasts beside those of statsforecast and Prophet."""
