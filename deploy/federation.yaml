# An example for `fedids provision`. Its host names are those of compose.yaml.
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
  data: /flows

training:
  rounds: 8
