name: CIC-DDoS2019
extends: cicflowmeter
signature: [Inbound, SimillarHTTP]
dropped:
  free text: [SimillarHTTP]
  derived from the addresses: [Inbound]
  names the attack's file: [source]
labels: [BENIGN, DrDoS_DNS, DrDoS_LDAP, DrDoS_MSSQL, DrDoS_NetBIOS, DrDoS_NTP, DrDoS_SNMP,
  DrDoS_SSDP, DrDoS_UDP, LDAP, MSSQL, NetBIOS, Portmap, Syn, TFTP, UDP, UDP-lag, WebDDoS]
notes:
  - >-
    The two days of CIC-DDoS2019 name the same attacks differently (DrDoS_LDAP and LDAP). They
    stay separate classes unless a description joins them.
