"""One module for each command, and the flags that they share. None loads torch until it runs."""
