# UNSW-NB15_1.csv to UNSW-NB15_4.csv.
name: UNSW-NB15 (raw)
extends: unsw-nb15
signature: [srcip, Stime, Ltime, Sintpkt]
columns: [srcip, sport, dstip, dsport, proto, state, dur, sbytes, dbytes, sttl, dttl, sloss, dloss,
  service, Sload, Dload, Spkts, Dpkts, swin, dwin, stcpb, dtcpb, smeansz, dmeansz, trans_depth,
  res_bdy_len, Sjit, Djit, Stime, Ltime, Sintpkt, Dintpkt, tcprtt, synack, ackdat, is_sm_ips_ports,
  ct_state_ttl, ct_flw_http_mthd, is_ftp_login, ct_ftp_cmd, ct_srv_src, ct_srv_dst, ct_dst_ltm,
  ct_src_ltm, ct_src_dport_ltm, ct_dst_sport_ltm, ct_dst_src_ltm, attack_cat, Label]
numbers: [dsport]
dropped:
  address: [srcip, dstip]
  source port: [sport]
  time: [Stime, Ltime]
roles:
  time: [Ltime, Stime]
