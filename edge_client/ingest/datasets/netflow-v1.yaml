# NF-ToN-IoT, NF-BoT-IoT, NF-UNSW-NB15, NF-CSE-CIC-IDS2018 and NF-UQ-NIDS share their columns.
name: NetFlow v1
family: netflow
numbers: [L4_DST_PORT, IN_BYTES, OUT_BYTES, IN_PKTS, OUT_PKTS, TCP_FLAGS,
  FLOW_DURATION_MILLISECONDS]
categories: [PROTOCOL, L7_PROTO]
dropped:
  address: [IPV4_SRC_ADDR, IPV4_DST_ADDR]
  source port: [L4_SRC_PORT]
  names the capture: [Dataset]
roles:
  source_address: IPV4_SRC_ADDR
  source_port: L4_SRC_PORT
  destination_address: IPV4_DST_ADDR
  destination_port: L4_DST_PORT
  duration: FLOW_DURATION_MILLISECONDS
  forward_packets: IN_PKTS
  backward_packets: OUT_PKTS
  forward_bytes: IN_BYTES
  backward_bytes: OUT_BYTES
duration_unit: ms
# 2^32 microseconds.
duration_wraps_at: 4294967
byte_layer: ip
label: Attack
flag: Label
labels: [Benign]
spellings: {Backdoor: Backdoors}
