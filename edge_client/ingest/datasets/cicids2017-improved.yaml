# The corrected extraction by Liu, Engelen, Lynar, Essam and Joosen, also of CSE-CIC-IDS2018.
name: CICIDS2017 (corrected)
extends: cicflowmeter
signature: [Attempted Category, Total TCP Flow Time, Fwd RST Flags]
numbers: [Fwd RST Flags, Bwd RST Flags, Total TCP Flow Time]
categories: [ICMP Code, ICMP Type]
dropped:
  identifier: [id]
  second label: [Attempted Category]
# An attempt carried no attack, and the authors advise against a class of its own.
classes:
  BENIGN: ["* - Attempted"]
