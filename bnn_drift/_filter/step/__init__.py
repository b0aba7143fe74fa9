"""One filtering step, in `step`, and a file for each of its calls."""
