# Both editions: 39 features in a file for each attack, and 46 features with a label.
name: CICIoT2023
family: ciciot2023
numbers: [Header_Length, Protocol Type, Time_To_Live, Rate, fin_flag_number, syn_flag_number,
  rst_flag_number, psh_flag_number, ack_flag_number, ece_flag_number, cwr_flag_number, ack_count,
  syn_count, fin_count, rst_count, HTTP, HTTPS, DNS, Telnet, SMTP, SSH, IRC, TCP, UDP, DHCP, ARP,
  ICMP, IGMP, IPv, LLC, Tot sum, Min, Max, AVG, Std, Tot size, IAT, Number, Variance,
  flow_duration, Duration, Srate, Drate, urg_count, Magnitue, Radius, Covariance, Weight]
aliases: {Magnitue: Magnitude}
artefacts: [IAT, Number, Time_To_Live]
from_path:
  - '/(?P<label>[^/]+?)\d*\.pcap\.[^/]*$'
  - '/(?P<label>(Benign|D?DoS-|Mirai-|Recon-|MITM-|DNS_Spoofing|Backdoor_Malware|BrowserHijacking|CommandInjection|DictionaryBruteForce|SqlInjection|Uploading_Attack|VulnerabilityScan|XSS)[a-z_-]*)\d*\.[^/]*$'
label: [label, path_label]
spellings: {Benign: [BenignTraffic, Benign_Final]}
