# The full Argus tables, the per-attack files and the 5% extract with its added counts.
name: Bot-IoT
family: bot-iot
columns: [pkSeqID, stime, flgs, proto, saddr, sport, daddr, dport, pkts, bytes, state, ltime, seq,
  dur, mean, stddev, smac, dmac, sum, min, max, soui, doui, sco, dco, spkts, dpkts, sbytes, dbytes,
  rate, srate, drate, attack, category, subcategory]
numbers: [dport, pkts, bytes, dur, mean, stddev, sum, min, max, spkts, dpkts, sbytes, dbytes, rate,
  srate, drate, TnBPSrcIP, TnBPDstIP, TnP_PSrcIP, TnP_PDstIP, TnP_PerProto, TnP_Per_Dport,
  AR_P_Proto_P_SrcIP, AR_P_Proto_P_DstIP, N_IN_Conn_P_DstIP, N_IN_Conn_P_SrcIP,
  AR_P_Proto_P_Sport, AR_P_Proto_P_Dport, Pkts_P_State_P_Protocol_P_DestIP,
  Pkts_P_State_P_Protocol_P_SrcIP]
categories: [proto, state, dir, state_number]
cased_categories: [flgs]
dropped:
  identifier: [pkSeqID, seq, srcid, record]
  address: [saddr, daddr, smac, dmac]
  derived from the addresses: [soui, doui, sco, dco]
  source port: [sport]
  time: [stime, ltime]
  copy of another column: [flgs_number, proto_number]
may_hold_text: [dport]
roles:
  duration: dur
  forward_packets: spkts
  backward_packets: dpkts
  forward_bytes: sbytes
  backward_bytes: dbytes
duration_unit: s
byte_layer: frame
# DoS and DDoS share their subcategories, so neither column alone names the class.
label: [category + subcategory, category, subcategory]
flag: attack
spellings:
  Normal: Normal Normal
  Data_Exfiltration: Theft Data_Exfiltration
  Keylogging: Theft Keylogging
  OS_Fingerprint: Reconnaissance OS_Fingerprint
  Service_Scan: Reconnaissance Service_Scan
benign: Normal
