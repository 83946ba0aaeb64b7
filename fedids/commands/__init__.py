"""The commands' options and help. The work is done by the functions of `fedids`."""
