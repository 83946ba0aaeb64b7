# An example input for `fedids provision`. Its host names are the service names in compose.yaml.
cloud:
  address: cloud:7443

gateways:
  north:
    address: north:7443
    edges: [edge-1, edge-2]
  south:
    address: south:7443
    edges: [edge-3, edge-4]

edge_defaults:
  data: /flows  # compose.yaml mounts each edge's own flows here.

training:
  rounds: 2
