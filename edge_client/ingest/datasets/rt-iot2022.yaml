name: RT-IoT2022
family: rt-iot2022
numbers: [id.resp_p, flow_duration, fwd_pkts_tot, bwd_pkts_tot, fwd_data_pkts_tot,
  bwd_data_pkts_tot, fwd_pkts_per_sec, bwd_pkts_per_sec, flow_pkts_per_sec, down_up_ratio,
  fwd_header_size_tot, fwd_header_size_min, fwd_header_size_max, bwd_header_size_tot,
  bwd_header_size_min, bwd_header_size_max, flow_FIN_flag_count, flow_SYN_flag_count,
  flow_RST_flag_count, fwd_PSH_flag_count, bwd_PSH_flag_count, flow_ACK_flag_count,
  fwd_URG_flag_count, bwd_URG_flag_count, flow_CWR_flag_count, flow_ECE_flag_count,
  fwd_pkts_payload.min, fwd_pkts_payload.max, fwd_pkts_payload.tot, fwd_pkts_payload.avg,
  fwd_pkts_payload.std, bwd_pkts_payload.min, bwd_pkts_payload.max, bwd_pkts_payload.tot,
  bwd_pkts_payload.avg, bwd_pkts_payload.std, flow_pkts_payload.min, flow_pkts_payload.max,
  flow_pkts_payload.tot, flow_pkts_payload.avg, flow_pkts_payload.std, fwd_iat.min, fwd_iat.max,
  fwd_iat.tot, fwd_iat.avg, fwd_iat.std, bwd_iat.min, bwd_iat.max, bwd_iat.tot, bwd_iat.avg,
  bwd_iat.std, flow_iat.min, flow_iat.max, flow_iat.tot, flow_iat.avg, flow_iat.std,
  payload_bytes_per_second, fwd_subflow_pkts, bwd_subflow_pkts, fwd_subflow_bytes,
  bwd_subflow_bytes, fwd_bulk_bytes, bwd_bulk_bytes, fwd_bulk_packets, bwd_bulk_packets,
  fwd_bulk_rate, bwd_bulk_rate, active.min, active.max, active.tot, active.avg, active.std,
  idle.min, idle.max, idle.tot, idle.avg, idle.std, fwd_init_window_size, bwd_init_window_size,
  fwd_last_window_size]
categories: [proto, service]
dropped:
  identifier: ["no"]
  source port: [id.orig_p]
roles:
  destination_port: id.resp_p
  duration: flow_duration
  forward_packets: fwd_pkts_tot
  backward_packets: bwd_pkts_tot
  forward_bytes: fwd_pkts_payload.tot
  backward_bytes: bwd_pkts_payload.tot
  forward_header_bytes: fwd_header_size_tot
  backward_header_bytes: bwd_header_size_tot
duration_unit: s
byte_layer: payload
label: Attack_type
labels: [MQTT_Publish, Thing_Speak, Wipro_bulb, ARP_poisioning, DDOS_Slowloris, DOS_SYN_Hping,
  Metasploit_Brute_Force_SSH, NMAP_FIN_SCAN, NMAP_OS_DETECTION, NMAP_TCP_scan, NMAP_UDP_SCAN,
  NMAP_XMAS_TREE_SCAN]
spellings: {ARP_poisioning: ARP_poisoning}
benign: [MQTT_Publish, Thing_Speak, Wipro_bulb, Amazon-Alexa]
