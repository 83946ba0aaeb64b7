# The columns of CICFlowMeter, under their names in CICIDS2017. Each version spells them anew.
name: CICFlowMeter
family: cicflowmeter
numbers: [Destination Port, Flow Duration, Total Fwd Packets, Total Backward Packets,
  Total Length of Fwd Packets, Total Length of Bwd Packets,
  Fwd Packet Length Max, Fwd Packet Length Min, Fwd Packet Length Mean, Fwd Packet Length Std,
  Bwd Packet Length Max, Bwd Packet Length Min, Bwd Packet Length Mean, Bwd Packet Length Std,
  Flow Bytes/s, Flow Packets/s, Flow IAT Mean, Flow IAT Std, Flow IAT Max, Flow IAT Min,
  Fwd IAT Total, Fwd IAT Mean, Fwd IAT Std, Fwd IAT Max, Fwd IAT Min,
  Bwd IAT Total, Bwd IAT Mean, Bwd IAT Std, Bwd IAT Max, Bwd IAT Min,
  Fwd PSH Flags, Bwd PSH Flags, Fwd URG Flags, Bwd URG Flags, Fwd Header Length, Bwd Header Length,
  Fwd Packets/s, Bwd Packets/s, Min Packet Length, Max Packet Length,
  Packet Length Mean, Packet Length Std, Packet Length Variance,
  FIN Flag Count, SYN Flag Count, RST Flag Count, PSH Flag Count, ACK Flag Count, URG Flag Count,
  CWE Flag Count, ECE Flag Count, Down/Up Ratio, Average Packet Size,
  Avg Fwd Segment Size, Avg Bwd Segment Size,
  Fwd Avg Bytes/Bulk, Fwd Avg Packets/Bulk, Fwd Avg Bulk Rate,
  Bwd Avg Bytes/Bulk, Bwd Avg Packets/Bulk, Bwd Avg Bulk Rate,
  Subflow Fwd Packets, Subflow Fwd Bytes, Subflow Bwd Packets, Subflow Bwd Bytes,
  Init_Win_bytes_forward, Init_Win_bytes_backward, act_data_pkt_fwd, min_seg_size_forward,
  Active Mean, Active Std, Active Max, Active Min, Idle Mean, Idle Std, Idle Max, Idle Min]
categories: [Protocol]
dropped:
  identifier: [Flow ID]
  address: [Source IP, Destination IP, External IP]
  source port: [Source Port]
  time: [Timestamp]
  copy of another column: [Fwd Header Length.1]
aliases:
  Source IP: Src IP
  Source Port: Src Port
  Destination IP: Dst IP
  Destination Port: Dst Port
  Protocol: proto
  Total Fwd Packets: [Total Fwd Packet, Tot Fwd Pkts]
  Total Backward Packets: [Total Bwd packets, Tot Bwd Pkts]
  Total Length of Fwd Packets:
    [Total Length of Fwd Packet, TotLen Fwd Pkts, Fwd Packets Length Total]
  Total Length of Bwd Packets:
    [Total Length of Bwd Packet, TotLen Bwd Pkts, Bwd Packets Length Total]
  Fwd Packet Length Max: Fwd Pkt Len Max
  Fwd Packet Length Min: Fwd Pkt Len Min
  Fwd Packet Length Mean: Fwd Pkt Len Mean
  Fwd Packet Length Std: Fwd Pkt Len Std
  Bwd Packet Length Max: Bwd Pkt Len Max
  Bwd Packet Length Min: Bwd Pkt Len Min
  Bwd Packet Length Mean: Bwd Pkt Len Mean
  Bwd Packet Length Std: Bwd Pkt Len Std
  Flow Bytes/s: Flow Byts/s
  Flow Packets/s: Flow Pkts/s
  Fwd IAT Total: Fwd IAT Tot
  Bwd IAT Total: Bwd IAT Tot
  Fwd Header Length: Fwd Header Len
  Bwd Header Length: Bwd Header Len
  Fwd Packets/s: Fwd Pkts/s
  Bwd Packets/s: Bwd Pkts/s
  Min Packet Length: [Packet Length Min, Pkt Len Min]
  Max Packet Length: [Packet Length Max, Pkt Len Max]
  Packet Length Mean: Pkt Len Mean
  Packet Length Std: Pkt Len Std
  Packet Length Variance: Pkt Len Var
  FIN Flag Count: FIN Flag Cnt
  SYN Flag Count: SYN Flag Cnt
  RST Flag Count: RST Flag Cnt
  PSH Flag Count: PSH Flag Cnt
  ACK Flag Count: ACK Flag Cnt
  URG Flag Count: URG Flag Cnt
  CWE Flag Count: CWR Flag Count
  ECE Flag Count: ECE Flag Cnt
  Average Packet Size: [Pkt Size Avg, Avg Packet Size]
  Avg Fwd Segment Size: [Fwd Segment Size Avg, Fwd Seg Size Avg]
  Avg Bwd Segment Size: [Bwd Segment Size Avg, Bwd Seg Size Avg]
  Fwd Avg Bytes/Bulk: [Fwd Bytes/Bulk Avg, Fwd Byts/b Avg]
  Fwd Avg Packets/Bulk: [Fwd Packet/Bulk Avg, Fwd Pkts/b Avg]
  Fwd Avg Bulk Rate: [Fwd Bulk Rate Avg, Fwd Blk Rate Avg]
  Bwd Avg Bytes/Bulk: [Bwd Bytes/Bulk Avg, Bwd Byts/b Avg]
  Bwd Avg Packets/Bulk: [Bwd Packet/Bulk Avg, Bwd Pkts/b Avg]
  Bwd Avg Bulk Rate: [Bwd Bulk Rate Avg, Bwd Blk Rate Avg]
  Subflow Fwd Packets: Subflow Fwd Pkts
  Subflow Fwd Bytes: Subflow Fwd Byts
  Subflow Bwd Packets: Subflow Bwd Pkts
  Subflow Bwd Bytes: Subflow Bwd Byts
  Init_Win_bytes_forward: [FWD Init Win Bytes, Init Fwd Win Byts, Init Fwd Win Bytes]
  Init_Win_bytes_backward: [Bwd Init Win Bytes, Init Bwd Win Byts, Init Bwd Win Bytes]
  act_data_pkt_fwd: [Fwd Act Data Pkts, Fwd Act Data Packets]
  min_seg_size_forward: Fwd Seg Size Min
artefacts: [Init_Win_bytes_forward]
roles:
  duration: Flow Duration
  forward_packets: Total Fwd Packets
  backward_packets: Total Backward Packets
  forward_bytes: Total Length of Fwd Packets
  backward_bytes: Total Length of Bwd Packets
  forward_header_bytes: Fwd Header Length
  backward_header_bytes: Bwd Header Length
duration_unit: us
byte_layer: payload
date_order: day-first
label: [Label, Labelb]
