"""Times every algorithm and command, and the calls that have a pass mark."""
