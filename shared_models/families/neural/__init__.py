"""The family of neural networks, which ties `networks/` to the federation.

They train by federated averaging, and finish with a refit on summed gradients.
"""
