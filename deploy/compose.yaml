# Runs a cloud, two gateways and four edges on one host.
# Provision the nodes first, as docs/operate/services.md describes under "Containers".
name: fedids

# These settings are shared by all nodes.
x-node: &node
  image: fedids
  pull_policy: never
  user: "${FEDIDS_USER:?set it to the owner of nodes/, as uid:gid}"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  cloud:
    <<: *node
    command: [cloud, /node]
    volumes: ["./nodes/cloud:/node"]
    networks: [backbone]
  north:
    <<: *node
    command: [gateway, /node]
    volumes: ["./nodes/north:/node"]
    networks: [backbone, north]
  south:
    <<: *node
    command: [gateway, /node]
    volumes: ["./nodes/south:/node"]
    networks: [backbone, south]
  edge-1:
    <<: *node
    command: [edge, /node]
    volumes: ["./nodes/edge-1:/node", "./flows/edge-1:/flows:ro"]
    networks: [north]
  edge-2:
    <<: *node
    command: [edge, /node]
    volumes: ["./nodes/edge-2:/node", "./flows/edge-2:/flows:ro"]
    networks: [north]
  edge-3:
    <<: *node
    command: [edge, /node]
    volumes: ["./nodes/edge-3:/node", "./flows/edge-3:/flows:ro"]
    networks: [south]
  edge-4:
    <<: *node
    command: [edge, /node]
    volumes: ["./nodes/edge-4:/node", "./flows/edge-4:/flows:ro"]
    networks: [south]

# Each edge can reach only its own site, and no node can reach the internet.
networks:
  backbone: {internal: true}
  north: {internal: true}
  south: {internal: true}
