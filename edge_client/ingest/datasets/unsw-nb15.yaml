# The training and testing partitions.
name: UNSW-NB15
family: unsw-nb15
numbers: [dur, spkts, dpkts, sbytes, dbytes, rate, sttl, dttl, sload, dload, sloss, dloss, sinpkt,
  dinpkt, sjit, djit, swin, stcpb, dtcpb, dwin, tcprtt, synack, ackdat, smean, dmean, trans_depth,
  response_body_len, ct_srv_src, ct_state_ttl, ct_dst_ltm, ct_src_dport_ltm, ct_dst_sport_ltm,
  ct_dst_src_ltm, is_ftp_login, ct_ftp_cmd, ct_flw_http_mthd, ct_src_ltm, ct_srv_dst,
  is_sm_ips_ports]
categories: [proto, service, state]
dropped:
  identifier: [id]
aliases:
  sinpkt: Sintpkt
  dinpkt: Dintpkt
  smean: smeansz
  dmean: dmeansz
  response_body_len: res_bdy_len
artefacts: [sttl, dttl, ct_state_ttl]
roles:
  duration: dur
  forward_packets: spkts
  backward_packets: dpkts
  forward_bytes: sbytes
  backward_bytes: dbytes
duration_unit: s
byte_layer: ip
label: attack_cat
flag: label
labels: [Normal, Analysis, Backdoor, DoS, Exploits, Fuzzers, Generic, Reconnaissance, Shellcode,
  Worms]
spellings: {Backdoor: Backdoors}
benign: Normal
partitions: {train: 175341, test: 82332}
