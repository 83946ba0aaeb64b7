name: CSE-CIC-IDS2018
extends: cicflowmeter
signature: [Tot Fwd Pkts, TotLen Fwd Pkts, Init Fwd Win Byts]
afternoon_before: 8
labels: [Benign, Bot, Brute Force -Web, Brute Force -XSS, DDOS attack-HOIC, DDOS attack-LOIC-UDP,
  DDoS attacks-LOIC-HTTP, DoS attacks-GoldenEye, DoS attacks-Hulk, DoS attacks-SlowHTTPTest,
  DoS attacks-Slowloris, FTP-BruteForce, Infilteration, SQL Injection, SSH-Bruteforce]
spellings: {Infilteration: Infiltration}
