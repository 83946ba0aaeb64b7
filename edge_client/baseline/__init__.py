"""A site's baseline: what its benign traffic looks like, and how far a flow is from that.

A baseline is fitted on the site's own box and needs no trained model. Three terms recur. A flow's
*behaviour* is its protocol, port class, rough size and direction. Its *pattern* is its device, port
and categories. The *target* is the number of false alarms that the site accepts.
"""
