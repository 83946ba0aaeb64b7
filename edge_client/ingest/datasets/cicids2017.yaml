# MachineLearningCVE (79 columns) and TrafficLabelling (85).
name: CICIDS2017
extends: cicflowmeter
signature: [Total Fwd Packets, Total Length of Fwd Packets, Init_Win_bytes_forward]
# The captures ran in working hours, and their 12-hour times have no AM or PM.
afternoon_before: 8
ships_in_order: true
labels: [BENIGN, Bot, DDoS, DoS GoldenEye, DoS Hulk, DoS Slowhttptest, DoS slowloris, FTP-Patator,
  Heartbleed, Infiltration, PortScan, SSH-Patator, Web Attack - Brute Force,
  Web Attack - Sql Injection, Web Attack - XSS]
