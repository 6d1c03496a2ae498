"""Works out what to install on a machine, for `verify`, `doctor NAME` and the channel's page."""
