"""Each library's way to do a `Job`. A module runs in its own library's environment."""
