"""Files, arrays and data frames to a `Trace`."""
