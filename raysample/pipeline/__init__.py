"""The stations that every batch crosses, whatever it holds: schedule, runner and epoch."""
